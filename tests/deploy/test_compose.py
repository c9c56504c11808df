"""The compose file and the image, as far as they can be run without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest
import redis

from loadtest.processes import HOST, free_port, responds, running
from tests.api.service import Campaign, verdict
from tests.deploy.files import DEPLOY, ROOT, compose, output
from tests.servers import GENEROUS, connect, redis_process

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")


def steps(stage):
    """A stage's instructions, after those of the stages that it is built on."""
    found = re.search(rf"^FROM (\S+) AS {stage}\n(.*?)(?=^FROM|\Z)", DOCKERFILE, re.DOTALL | re.MULTILINE)
    own = re.findall(r"^([A-Z]+) (.*)", found[2], re.MULTILINE)
    return own if ":" in found[1] else steps(found[1]) + own


def write_secrets(folder, **supplied):
    folder.mkdir(exist_ok=True)
    script = partial(output, "sh", DEPLOY / "secrets.sh", folder, env={"PATH": os.defpath} | supplied)
    assert script() == ""
    return dict(line.split(": ", 1) for line in script("show").splitlines())


def test_compose_is_safe_by_default():
    assert compose()["services"].keys() == {"secrets", "redis", "segb", "prometheus", "grafana"}
    services = compose("--profile", "*")["services"]
    ports = [(name, port["host_ip"]) for name in services for port in services[name].get("ports", [])]
    assert sorted(ports) == [("grafana", HOST), ("prometheus", HOST), ("segb", HOST)]
    for service in services.values():
        for name, value in service.get("environment", {}).items():
            assert not re.search("(KEY|PASSWORD)$", name) or value == os.environ.get(name, "")
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or Path(volume["source"]).exists()
        if "build" in service:
            assert ("USER", "10001") in steps(service["build"]["target"])


@pytest.mark.parametrize("target", ["", "gpu-torch"])
def test_the_override_adds_a_gpu(target, monkeypatch):
    monkeypatch.setenv("SEGB_GPU_TARGET", target)
    service = compose("-f", "compose.yaml", "-f", "deploy/compose.gpu.yaml")["services"]["segb"]
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    variables = " ".join(words for kind, words in steps(service["build"]["target"]) if kind == "ENV").split()
    assert {"SEGB_DEVICE=cuda", "LD_LIBRARY_PATH=/usr/local/nvidia/lib64"} <= set(variables)
    assert ("SEGB_RUNTIME=torch" in variables) == bool(target)


def test_secrets_are_random_and_last_unless_they_are_supplied(tmp_path):
    first, other = write_secrets(tmp_path / "first"), write_secrets(tmp_path / "other")
    assert len({*first.values(), *other.values()}) == 6 and min(map(len, first.values())) == 48
    assert write_secrets(tmp_path / "first") == first
    assert write_secrets(tmp_path / "first", SEGB_API_KEY=" mine ") == first | {"api_key": "mine"}


def test_the_images_own_steps_install_a_service_that_bids_on_composes_redis(tmp_path):
    def moved(text):
        return re.sub("/opt/segb|/data|/secrets", lambda path: f"{tmp_path}{path[0]}", text)

    source = tmp_path / "src"
    source.mkdir()
    for instruction, words in steps("build"):
        if instruction == "COPY":
            *names, to = words.split()
            for name in names:
                assert f"!{name}" in (ROOT / ".dockerignore").read_text().split()
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / to)
        elif instruction == "RUN":
            output("sh", "-c", moved(words).replace("python -m", "python3 -m"), cwd=source)
    shutil.rmtree(source)

    password = write_secrets(tmp_path / "secrets", SEGB_REDIS_PASSWORD="""a "b" #c @d $e \\f""")
    services, image = compose()["services"], dict(steps("cpu"))
    _, _, *redis_flags = map(moved, services["redis"]["command"])
    with redis_process(*redis_flags, config=DEPLOY / "redis/redis.conf") as store:
        with pytest.raises(redis.AuthenticationError), redis.Redis.from_url(store.url) as stranger:
            stranger.ping()
        with redis.Redis.from_url(store.url, password=password["redis_password"]) as admin:
            assert admin.config_get("appendonly", "maxmemory-policy") == {
                "appendonly": "yes",
                "maxmemory-policy": "noeviction",
            }
        probe = moved(services["redis"]["healthcheck"]["test"][1]).replace("$$", "$")
        output("sh", "-c", probe.replace("redis-cli", f"redis-cli -p {store.port}"))

        port = free_port()
        variables = dict(word.split("=") for word in image["ENV"].replace("$PATH", os.defpath).split())
        variables = {
            name: moved(value) for name, value in (variables | services["segb"]["environment"]).items()
        }
        command = json.loads(image["ENTRYPOINT"]) + json.loads(image["CMD"])
        keyless = variables | {"SEGB_API_KEY_FILE": ""}
        assert b"SEGB_API_KEY" in subprocess.run(command, env=keyless, capture_output=True, timeout=60).stderr

        variables |= GENEROUS | {"SEGB_HOST": HOST, "SEGB_PORT": str(port), "SEGB_REDIS_URL": store.url}
        url, headers = f"http://{HOST}:{port}", {"Authorization": f"Bearer {password['api_key']}"}
        with (
            running(command, variables, url, tmp_path, partial(responds, port, "/readyz")),
            connect(url, headers=headers) as client,
        ):
            assert verdict(Campaign(client).bid(0)) == ("model", None, True)
            health = json.loads(image["HEALTHCHECK"].partition("CMD")[2].replace("8000", str(port)))
            assert subprocess.run(health, env=variables).returncode == 0
