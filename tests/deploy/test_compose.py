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
from segb.storage.store import memory_key
from tests.api.service import Campaign, verdict
from tests.deploy.files import DEPLOY, ROOT, compose, documented, output, redis_maxmemory
from tests.servers import GENEROUS, connect, redis_process, redis_server, segb_server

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


def secrets_of(name, services, folder):
    """The part of `folder`, which `write_secrets` filled, that a service finds at /secrets."""
    written = {volume["source"]: volume["target"] for volume in services["secrets"]["volumes"]}
    (source,) = (volume["source"] for volume in services[name]["volumes"] if volume["target"] == "/secrets")
    return folder / Path(written[source]).relative_to("/secrets")


def commands(stage):
    return [words for kind, words in steps(stage) if kind == "RUN"]


def builder(target):
    return re.match(
        r"--from=(\S+) /opt/segb", next(words for kind, words in steps(target) if kind == "COPY")
    )[1]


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
def test_the_gpu_stays_whichever_profile_is_started(target, monkeypatch, tmp_path):
    shutil.copy(ROOT / "compose.yaml", tmp_path)
    shutil.copytree(DEPLOY, tmp_path / "deploy")
    output("sh", "-c", documented("compose.gpu.yaml"), cwd=tmp_path)
    monkeypatch.setenv("SEGB_GPU_TARGET", target)
    service = compose("--profile", "train", cwd=tmp_path)["services"]["segb"]
    assert service == compose(cwd=tmp_path)["services"]["segb"]
    assert (service["image"], service["environment"]["SEGB_DEVICE"]) == (f"segb-{target or 'gpu'}", "cuda")
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    variables = " ".join(words for kind, words in steps(service["build"]["target"]) if kind == "ENV").split()
    assert {"SEGB_DEVICE=cuda", "LD_LIBRARY_PATH=/usr/local/nvidia/lib64"} <= set(variables)
    assert ("SEGB_RUNTIME=torch" in variables) == bool(target)


def test_secrets_are_random_and_last_unless_they_are_supplied(tmp_path):
    first, other = write_secrets(tmp_path / "first"), write_secrets(tmp_path / "other")
    assert len({*first.values(), *other.values()}) == 8 and min(map(len, first.values())) == 48
    assert write_secrets(tmp_path / "first") == first
    assert write_secrets(tmp_path / "first", SEGB_API_KEY=" mine ") == first | {"api_key": "mine"}
    assert (tmp_path / "first/engine/api_key").read_text() == "mine"


def test_only_the_service_and_the_trainer_can_read_the_admin_key(tmp_path):
    secrets, services = write_secrets(tmp_path), compose("--profile", "*")["services"]
    readable = {}
    for name in services.keys() - {"secrets", "prometheus"}:
        folder = secrets_of(name, services, tmp_path)
        contents = [path.read_text() for path in folder.rglob("*") if path.is_file()]
        readable[name] = {secret for secret, value in secrets.items() if value in contents}
        for path in re.findall(r"/secrets/(\w+)", json.dumps(services[name].get("environment"))):
            assert (folder / path).read_text() == secrets[path]
    assert readable == {
        "segb": secrets.keys(),
        "trainer": secrets.keys(),
        "locust": {"api_key"},
        "redis": {"redis_password"},
        "grafana": {"grafana_password"},
    }
    assert services["trainer"]["environment"]["SEGB_ADMIN_KEY_FILE"] == "/secrets/admin_key"


def test_only_the_gpu_images_hold_cuda_and_pytorch_is_pinned():
    for target in ("cpu", "loadtest", "train", "gpu-torch", "gpu"):
        assert ("providers_cuda.so -delete" in " ".join(commands(builder(target)))) == (target != "gpu")
    pin = re.search(r"torch==\S+", (ROOT / "Makefile").read_text())[0]
    for target, build in (("train", f"{pin}+cpu"), ("gpu-torch", pin)):
        installs = [command for command in commands(builder(target)) if re.search("torch|train", command)]
        assert {command.split()[-1] for command in installs} == {build}


def test_redis_holds_three_days_of_100_000_campaigns_with_room_to_spare():
    with redis_server() as store, segb_server("--redis-url", store) as url, connect(url) as client:
        campaign = Campaign(client)
        for step in range(49):
            campaign.bid(step)
        with redis.Redis.from_url(store) as admin:
            memory = admin.memory_usage(memory_key(campaign.ids["campaign_id"]), 0)
            stored = sum(admin.memory_usage(key, 0) for key in admin.keys(f"*{campaign.ids['campaign_id']}*"))
    assert 0.2 < 100_000 * (3 * (stored - memory) + memory) / redis_maxmemory() < 0.7


def test_a_clone_that_converts_line_endings_gets_every_byte(tmp_path):
    paths = [".git?*", ".ci", "Dockerfile", "Makefile", "deploy", "service/segb/starter"]
    origin, clone = tmp_path / "origin", tmp_path / "clone"
    git = partial(output, "git", "-c", "core.autocrlf=true", env={"PATH": os.environ["PATH"]})
    git("init", origin)
    git("--git-dir", origin / ".git", "--work-tree", ROOT, "add", *paths, "tests/released/v1", cwd=ROOT)
    git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "All", cwd=origin)
    git("clone", origin, clone)
    names = git("ls-files", cwd=clone).splitlines()
    assert [name for name in names if (clone / name).read_bytes() != (ROOT / name).read_bytes()] == []
    output("sh", clone / "deploy/secrets.sh", tmp_path)


def test_the_images_own_steps_install_a_service_that_bids_on_composes_redis(tmp_path):
    def moved(text, service="segb"):
        text = re.sub("/opt/segb|/data", lambda path: f"{tmp_path}{path[0]}", text)
        return text.replace("/secrets", str(secrets_of(service, services, tmp_path / "secrets")))

    services, image = compose()["services"], dict(steps("cpu"))

    source = tmp_path / "src"
    source.mkdir()
    for instruction, words in steps(builder("cpu")):
        if instruction == "COPY":
            *names, to = words.split()
            for name in names:
                assert f"!{name}" in (ROOT / ".dockerignore").read_text().split()
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / to)
        elif instruction == "RUN":
            output("sh", "-c", moved(words).replace("python -m", "python3 -m"), cwd=source)
    shutil.rmtree(source)
    assert max(path.lstat().st_size for path in (tmp_path / "opt").rglob("*")) < 100e6  # no CUDA library

    password = write_secrets(tmp_path / "secrets", SEGB_REDIS_PASSWORD="""a "b" #c @d $e \\f""")
    _, _, *redis_flags = (moved(word, "redis") for word in services["redis"]["command"])
    with redis_process(*redis_flags, config=DEPLOY / "redis/redis.conf") as store:
        with pytest.raises(redis.AuthenticationError), redis.Redis.from_url(store.url) as stranger:
            stranger.ping()
        with redis.Redis.from_url(store.url, password=password["redis_password"]) as admin:
            assert admin.config_get("appendonly", "maxmemory-policy") == {
                "appendonly": "yes",
                "maxmemory-policy": "noeviction",
            }
        probe = moved(services["redis"]["healthcheck"]["test"][1], "redis").replace("$$", "$")
        output("sh", "-c", probe.replace("redis-cli", f"redis-cli -p {store.port}"))

        port = free_port()
        variables = dict(word.split("=") for word in image["ENV"].replace("$PATH", os.defpath).split())
        variables = {
            name: moved(value) for name, value in (variables | services["segb"]["environment"]).items()
        }
        command = json.loads(image["ENTRYPOINT"]) + json.loads(image["CMD"])
        keyless = variables | {"SEGB_API_KEY_FILE": "", "SEGB_ADMIN_KEY_FILE": ""}
        assert b"SEGB_API_KEY" in subprocess.run(command, env=keyless, capture_output=True, timeout=60).stderr

        variables |= GENEROUS | {"SEGB_HOST": HOST, "SEGB_PORT": str(port), "SEGB_REDIS_URL": store.url}
        url, headers = f"http://{HOST}:{port}", {"Authorization": f"Bearer {password['api_key']}"}
        with (
            running(command, variables, url, tmp_path, partial(responds, port, "/readyz")),
            connect(url, headers=headers) as client,
        ):
            assert verdict(Campaign(client).bid(0)) == ("model", None, True)
            assert client.get("/rollout").status_code == 401
            status = ["segb", "rollout", "status", "--url", url]
            assert subprocess.run(status, env=variables, capture_output=True).returncode == 0
            health = json.loads(image["HEALTHCHECK"].partition("CMD")[2].replace("8000", str(port)))
            assert subprocess.run(health, env=variables).returncode == 0
