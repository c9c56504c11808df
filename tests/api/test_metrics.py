import pytest

from tests.api.service import Campaign, metric, service, totals


def test_the_bidding_metrics_measure_each_new_decision_once(tmp_path):
    with service(tmp_path) as client:
        campaign = Campaign(client)
        first, second, _ = campaign.bid(12), campaign.bid(13), campaign.bid(13)
        Campaign(client).bid(48)

        def observed(name, **labels):
            return [metric(client, f"segb_{name}_{part}", **labels) for part in ("count", "sum")]

        multiples = (first["multiplier"] + second["multiplier"]) / 10
        assert observed("multiplier_to_target") == pytest.approx([2, multiples])
        assert observed("pace") == pytest.approx([3, 3 * 0.96])
        assert observed("cpa_to_target") == pytest.approx([3, 3 * 0.8])
        error = abs(first["plan"]["remaining_budget"] - (1000 - 13 * 20)) / 1000
        assert observed("planner_error", model_version="toy-1") == pytest.approx([1, error])
        # A period's first request and its close write a memory too.
        for stage, count in {"model": 2, "decide": 3, "write": 5}.items():
            assert observed("stage_duration_seconds", stage=stage)[0] == count


def test_a_crash_is_counted_as_a_500(tmp_path, monkeypatch):
    monkeypatch.setattr("segb.serving.pipeline.observe_decisions", None)
    with service(tmp_path) as client:
        with pytest.raises(TypeError):
            Campaign(client).post(0)
        assert metric(client, "segb_request_duration_seconds_count", route="/bid", status="500") == 1


def test_an_input_outside_the_trained_range_is_counted_by_feature(tmp_path):
    with service(tmp_path) as client:
        Campaign(client).bid(12)
        Campaign(client).bid(12, totals=totals(12, cost=990))
        assert metric(client, "segb_model_inputs_total") == 2
        assert metric(client, "segb_inputs_outside_range_total") == 1
        assert metric(client, "segb_inputs_outside_range_total", feature="pace") == 1
