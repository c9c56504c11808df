import numpy as np
import pytest

from segb.errors import SegbError
from segb_training.ingest.prepare import prepare

HEADER = (
    "deliveryPeriodIndex,advertiserNumber,budget,CPAConstraint,realAllCost,timeStepIndex,"
    "state,action,reward,reward_continuous,done,next_state"
)
BUDGET = 1000.0
STEP = np.arange(48)
LIVE = STEP < 40
VOLUME, PVALUE, PRICE = 100.0 + STEP**2, 0.01 + 0.001 * (STEP % 5), 0.1 + 0.01 * (STEP % 7)
WINS, COST, ACTION = (STEP % 9) * LIVE, 25.0 * LIVE, (50.0 + STEP) * LIVE


def trajectory(log_start=0):
    """The rows that AuctionNet's converter writes for a log beginning at `log_start`."""

    def state(step):
        past, recent = slice(log_start, step), slice(max(log_start, step - 3), step)
        rates = (PRICE, PVALUE, 0 * PVALUE, WINS / VOLUME)
        means = [(ACTION * PVALUE, past), (ACTION * PVALUE, recent)]
        means += [(rate, span) for span in (past, recent) for rate in rates]
        values = [1 - step / 48, 1 - COST[:step].sum() / BUDGET]
        values += [rate[span].mean() if step > log_start else 0.0 for rate, span in means]
        return f'"{(*values, PVALUE[step], VOLUME[step], VOLUME[recent].sum(), VOLUME[past].sum())}"'

    return [
        f"7.0,3.0,{BUDGET},60.0,{COST[log_start:].sum()},{step}.0,{state(step)},{ACTION[step]},"
        f"0.0,0.5,{int(not LIVE[step])},{state(step + 1) if LIVE[step] else ''}"
        for step in range(log_start, 48)
    ]


def text(rows):
    return "\n".join([HEADER, *rows]) + "\n"


@pytest.mark.parametrize(("log_start", "rows_cut"), [(0, 0), (10, 0), (0, 10)])
def test_step_totals_come_back_from_running_means(prepare_text, read, out, log_start, rows_cut):
    rows = trajectory(log_start)[rows_cut:]
    assert "np.float64(" in rows[0]
    prepare_text(text(rows))
    steps, first = read(), log_start + rows_cut
    assert (steps["campaign_id"][0], steps["period_id"][0]) == ("3", "7")
    assert steps["step"] == list(range(first, 48))
    assert steps["budget"] == pytest.approx([BUDGET - COST[:first].sum()] * (48 - first))
    assert steps["cost"] == pytest.approx(COST[first:])
    assert steps["wins"] == [*WINS[first:-1], None]
    assert steps["price_sum"] == pytest.approx([*(PRICE * VOLUME)[first:-1], None])
    assert steps["bid_sum"] == pytest.approx((ACTION * PVALUE * VOLUME)[first:])
    assert not (out / "landscapes.parquet").exists()


def test_a_cut_trajectory_is_not_charged_for_the_rest_of_its_day(prepare_text, read):
    rows = trajectory()[:30]
    prepare_text(text(rows))
    assert (read()["cost"][-1], read()["wins"][-1]) == pytest.approx((25, WINS[29]))
    prepare_text(text([row.rsplit(',"', 1)[0] + "," for row in rows]))
    assert (read()["cost"][-1], read()["wins"][-1]) == (None, None)


def test_a_file_of_all_periods_beside_its_parts_counts_once(tmp_path, out, read):
    rows = trajectory()
    (tmp_path / "period-7.csv").write_text(text(rows))
    (tmp_path / "all.csv").write_text(text(rows + [row.replace("7.0", "8.0", 1) for row in rows]))
    summary = prepare([tmp_path], out)
    assert read()["period_id"] == ["7"] * 48 + ["8"] * 48
    assert "Repeated rows, counted once: 48." in summary.notes


def test_two_accounts_of_one_step_are_refused(prepare_text):
    rows = trajectory()
    with pytest.raises(SegbError, match="row 50, column timeStepIndex: advertiser 3, period 7"):
        prepare_text(text([*rows, rows[5].replace(",60.0,", ",70.0,")]))


@pytest.mark.parametrize("first_value", ["", "nan,", "-1,", "1e30,", "None,", "NULL,", "1,1,"])
def test_a_bad_state_is_named(prepare_text, first_value):
    with pytest.raises(SegbError, match="row 2, column state"):
        prepare_text(text(trajectory()).replace('"(1.0,', f'"({first_value}', 1))


def test_formats_do_not_mix(tmp_path, out):
    (tmp_path / "a.csv").write_text(text(trajectory()))
    (tmp_path / "b.csv").write_text("campaign_id,period_id,step,budget,target_cpa,pvalue,price\n")
    with pytest.raises(SegbError, match="Cannot mix"):
        prepare([tmp_path], out)
