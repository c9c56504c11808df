"""`segb serve` as a real process."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from loadtest.market import REQUESTS_A_DAY, CampaignDay
from loadtest.processes import segb_process
from segb.runtime.bundle import GRAPH
from tests.api.service import Campaign, metric, verdict
from tests.runtime.bundles import write_bundle
from tests.servers import GENEROUS, connect, redis_server, segb_server, wait_until

# A None in sys.modules makes an import fail just as it does where the package is not installed.
WITHOUT_TRAIN_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["torch", "duckdb", "onnxscript", "safetensors", "tqdm"]))
from segb.cli import main
main()
"""


def refusal(*arguments, **variables):
    """The message of a command that must fail, in an install without the `train` extra."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("SEGB_")} | variables
    command = [sys.executable, "-c", WITHOUT_TRAIN_EXTRA, *map(str, arguments)]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=90)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def test_the_starter_model_plays_a_day_with_no_flags():
    day = CampaignDay("shoes", "monday", seed=1)
    with segb_server() as url, connect(url) as client:
        for _ in range(REQUESTS_A_DAY):
            answer = client.post("/bid", json=day.request()).json()
            assert answer["source"] != "fallback" and answer["recorded"]
            day.play(answer["multiplier"], answer["spend_cap"])
        assert metric(client, "segb_model_info", model_version=answer["model_version"]) == 1
    assert 0 < day.totals["cost"] <= day.budget * (1 + 1e-12)


def test_workers_share_one_history_one_key_and_one_set_of_metrics(store, tmp_path):
    variables = GENEROUS | {
        "SEGB_WORKERS": "2",
        "SEGB_MODEL": str(write_bundle(tmp_path)),
        "SEGB_STATE_DIR": str(store["state_dir"]),
        "SEGB_REDIS_URL": store["redis_url"] or "",
        "SEGB_API_KEY": "sesame",
    }
    with (
        segb_process(env=variables) as server,
        connect(server.url, headers={"Authorization": "Bearer sesame"}) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        wait_until(lambda: server.log.read_text().count("Application startup complete") == 2, 90)
        campaign = Campaign(client, "a/{b}/é")
        for step in range(10):
            answers = list(pool.map(campaign.bid, [step] * 8))
            assert answers == [answers[0]] * 8
            assert verdict(answers[0]) == ("model", None, True)
        assert [entry["step"] for entry in campaign.history()] == list(range(10))
        assert {metric(client, "segb_answers_total", model_version="tiny-1") for _ in range(6)} == {80}
        assert httpx.get(server.url + campaign.path).status_code == 401
        assert "sesame" not in server.log.read_text()


def test_a_wrong_redis_password_is_reported_but_never_shown(tmp_path):
    with redis_server("--requirepass", "right") as url:
        flags = ["--model", str(write_bundle(tmp_path)), "--redis-url", url.replace("//", "//:hunter2@")]
        with segb_process(*flags, env=GENEROUS) as server, connect(server.url) as client:
            campaign = Campaign(client)
            assert campaign.bid(0)["reason"] == "history_unavailable"
            shown = client.get(campaign.path).text + client.get("/metrics").text + server.log.read_text()
    assert "AuthenticationError" in shown
    assert "hunter2" not in shown


def test_secrets_come_from_files_and_the_log_is_json(tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfsesame\r\n")
    (tmp_path / "password").write_text("p@ss/word#1\n")
    files = {"SEGB_API_KEY_FILE": tmp_path / "key", "SEGB_REDIS_PASSWORD_FILE": tmp_path / "password"}
    with (
        redis_server("--requirepass", "p@ss/word#1") as url,
        segb_process("--redis-url", url, env=GENEROUS | files) as server,
        connect(server.url, headers={"Authorization": "Bearer sesame"}) as client,
    ):
        assert verdict(Campaign(client).bid(0)) == ("model", None, True)
        for path in ("/rollout", "/rollout/outcomes", "/models/serving", "/docs", "/openapi.json"):
            assert httpx.get(server.url + path).status_code == 401
        log = server.log.read_text()
    lines = [json.loads(line) for line in log.splitlines()]
    assert all({"time", "level", "logger", "message", "pid"} <= line.keys() for line in lines)
    assert any(line.get("serving", "").startswith("starter-") for line in lines)
    assert "sesame" not in log and "word#1" not in log


def test_an_empty_key_file_is_not_taken_for_no_key(tmp_path):
    (tmp_path / "key").write_text("\n")
    assert "is empty" in refusal("serve", "--model", tmp_path, SEGB_API_KEY_FILE=str(tmp_path / "key"))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_damaged_bundle_stops_the_start(tmp_path, workers):
    (write_bundle(tmp_path) / GRAPH).write_bytes(b"damaged")
    message = refusal(
        "serve", "--model", tmp_path, "--workers", workers, "--port", 0, "--state-dir", tmp_path
    )
    assert message.count(f"is damaged: {GRAPH}") == 1


@pytest.mark.parametrize("workers", [1, 2])
def test_a_gpu_that_is_asked_for_and_missing_stops_the_start(tmp_path, workers):
    flags = ["--device=cuda", "--workers", workers, "--port", 0, "--state-dir", tmp_path]
    assert refusal("serve", *flags, CUDA_VISIBLE_DEVICES="-1").count("Cannot use --device cuda") == 1


def test_the_torch_runtime_names_the_extra_that_it_needs(tmp_path):
    assert "`train` extra" in refusal("serve", "--runtime=torch", "--port", 0, "--state-dir", tmp_path)


def test_an_error_stays_text(tmp_path):
    assert "\x1b" not in refusal("serve", "--model", tmp_path / "\x1b[2J", "--state-dir", tmp_path)


def test_listening_beyond_loopback_needs_a_key(tmp_path):
    # The folder holds no bundle, so nothing would listen even without the check.
    assert "SEGB_API_KEY" in refusal("serve", "--host", "0.0.0.0", "--model", tmp_path, SEGB_API_KEY=" ")


def test_the_ad_engines_key_cannot_be_the_admin_key(tmp_path):
    (tmp_path / "key").write_text("sesame\n")
    keys = {"SEGB_API_KEY": "sesame", "SEGB_ADMIN_KEY_FILE": str(tmp_path / "key")}
    message = refusal("serve", "--model", tmp_path, **keys)
    assert "must differ" in message and "sesame" not in message


def test_a_training_command_names_the_extra_that_it_needs(tmp_path):
    log = tmp_path / "log.csv"
    log.touch()
    assert "`train` extra" in refusal("prepare", log, "--out", tmp_path / "dataset")
