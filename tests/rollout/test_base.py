"""Restarts and replicas with different `--model` values."""

import os

import pytest

from segb.rollout import base
from tests.rollout.fleet import comes_to_serve, command, serves


@pytest.fixture(autouse=True)
def quick_handover(monkeypatch):
    monkeypatch.setattr(base, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(base, "KEY_SECONDS", 1)


def test_a_lone_server_serves_the_model_that_it_is_restarted_with(fleet):
    for version in ("old", "new"):
        with fleet.started_with(version) as client:
            assert (serves(client), client.get("/rollout").json()["unused_model"]) == (version, None)


def test_replicas_agree_before_any_command_and_change_when_the_last_old_one_goes(fleet):
    with fleet.started_with("old") as old:
        new = fleet.enter_context(fleet.started_with("new"))
        assert serves(new) == serves(old) == "old"
        assert new.get("/rollout").json()["unused_model"] == "new"
    comes_to_serve(new, "new")


@pytest.mark.parametrize("redis_url", ["sqlite"], indirect=True)
def test_a_restart_leaves_a_splits_control_alone(fleet):
    with fleet.started_with("old") as client:
        command(client, "split", candidate="controller", share=0)
    with fleet.started_with("new") as client:
        assert serves(client) == "old"
        command(client, "rollback")
        comes_to_serve(client, "new")


def test_a_replica_with_another_model_serves_the_deployments_and_harms_none(fleet, caplog):
    with fleet.started_with("first") as one:
        for version in ("second", "third"):
            command(one, "deploy", model=fleet.upload(one, version))
        with fleet.started_with("stray") as stray:
            assert serves(stray) == "third"
            assert "--model stray is not in force" in caplog.text
            fourth = fleet.upload(stray, "fourth")
            for folder in (fleet.folder / "models").glob("*/"):
                os.utime(folder, (0, 0))
            status = command(stray, "deploy", model=fourth)
            assert (status["earlier"], status["unused_model"]) == (["third", "second", "first"], "stray")
            for version in status["earlier"]:
                assert command(stray, "rollback")["serving"] == serves(stray) == version
