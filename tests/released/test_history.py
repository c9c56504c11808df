import pytest

from segb.runtime.bundle import STARTER, read_bundle
from segb.runtime.loading import load_model
from segb_training.data.stored import load_dataset
from segb_training.ingest.prepare import prepare
from tests.api.service import Campaign, metric, service
from tests.released import V1, answers, released_store


def as_released(answer, then):
    """Without the fields that have been added since."""
    if isinstance(then, list):
        return [as_released(*pair) for pair in zip(answer, then, strict=True)]
    return (
        {name: as_released(answer[name], then[name]) for name in then} if isinstance(then, dict) else answer
    )


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_histories_open_whole_and_an_upgrade_in_mid_period_loses_no_step(kind, tmp_path):
    with (
        released_store(kind, tmp_path) as store,
        service(model=load_model(read_bundle(STARTER)), **store) as client,
    ):
        for name, then in answers(kind)["campaigns"].items():
            campaign, steps = Campaign(client, name, "monday"), then["history"]["steps"]
            assert as_released(campaign.history(), steps) == steps
            repeated = client.post("/bid", json=then["last_request"]).json()
            assert as_released(repeated, then["last_answer"]) == then["last_answer"]
            if "next_request" in then:
                answer = client.post("/bid", json=then["next_request"]).json()
                gap = 1e-4 if then["next_request"]["steps"] == 48 else 5e-3  # a longer period is thinned
                assert answer["multiplier"] == pytest.approx(then["next_answer"]["multiplier"], rel=gap)
                assert (answer["recorded"], answer["arm"]) == (True, then["next_answer"]["arm"])
                assert as_released(campaign.history()[:-1], steps) == steps
        assert metric(client, "segb_history_faults_total") == 0


def test_the_decision_record_gives_the_dataset_that_it_gave(tmp_path):
    prepare([V1 / "decisions"], tmp_path)
    for now, then in zip(
        *(load_dataset(folder).groups for folder in (tmp_path, V1 / "decisions-dataset")), strict=True
    ):
        assert list(now.campaign_ids) == list(then.campaign_ids)
        assert now.table == pytest.approx(then.table, nan_ok=True)
        assert now.sent == pytest.approx(then.sent, nan_ok=True)
