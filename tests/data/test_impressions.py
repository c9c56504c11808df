import numpy as np
import pytest

from segb.errors import SegbError

HEADER = "campaign_id,period_id,step,budget,target_cpa,pvalue,price"
OUTCOMES = ("multiplier", "wins", "cost", "expected_conversions", "conversions", "bid_sum")
AUCTIONNET = """\
deliveryPeriodIndex,advertiserNumber,advertiserCategoryIndex,budget,CPAConstraint,timeStepIndex,\
remainingBudget,pvIndex,pValue,pValueSigma,bid,xi,adSlot,cost,isExposed,conversionAction,leastWinningCost,isEnd
7.0,14.0,0.0,100.0,10.0,0.0,100.0,0.0,0.25,0.0,3.0,1.0,1.0,2.0,1.0,1.0,1.0,0.0
7.0,14.0,0.0,100.0,10.0,0.0,100.0,1.0,0.5,0.0,5.0,1.0,3.0,4.0,0.0,0.0,4.0,0.0
7.0,14.0,0.0,100.0,10.0,0.0,100.0,2.0,0.25,0.0,,0.0,0.0,0.0,0.0,0.0,8.0,0.0
"""


def log(extra_columns, *rows):
    return "\n".join([HEADER + extra_columns, *rows]) + "\n"


def outcomes(steps, row=0):
    return [steps[name][row] for name in OUTCOMES]


def test_auctionnet_pays_only_for_shown_slots(prepare_text, read):
    summary = prepare_text(AUCTIONNET)
    steps = read()
    assert (steps["campaign_id"], steps["period_id"], steps["steps"]) == (["14"], ["7"], [48])
    assert outcomes(steps) == [8, 2, 2, 0.25, 1, 8]
    assert (steps["opportunities"], steps["pvalue_sum"], steps["price_sum"]) == ([3], [1], [13])
    assert read("landscapes")["cost"][-1] == 13
    assert "Rows with an empty bid, read as no bid: 1." in summary.notes


def test_a_late_auctionnet_log_has_the_budget_then_left(prepare_text, read):
    prepare_text(AUCTIONNET.replace("10.0,0.0,100.0", "10.0,5.0,60.0"))
    assert (read()["step"], read()["budget"]) == ([5], [60])


@pytest.mark.parametrize("text", ["NaN", "n/a", "1.5"])
def test_an_auctionnet_id_is_a_whole_number(prepare_text, text):
    with pytest.raises(SegbError, match="row 2, column advertiserNumber"):
        prepare_text(AUCTIONNET.replace("14.0", text))


def test_without_bids_the_outcomes_are_unknown(prepare_text, read):
    prepare_text(log(",conversions", "a,1,0,100,10,0.5,2,1"))
    assert outcomes(read()) == [None] * 6
    assert read()["price_sum"] == [2]


def test_bids_alone_decide_a_second_price_auction(prepare_text, read):
    prepare_text(log(",bid", "a,1,0,100,10,0.5,4,4", "a,1,0,100,10,0.25,3,2", "a,1,1,100,10,0.5,0,"))
    assert outcomes(read()) == [8, 1, 4, 0.5, None, 6]
    assert outcomes(read(), 1) == [0, 0, 0, 0, None, 0]


def test_logged_outcomes_outrank_the_auction_rule(prepare_text, read):
    rows = ["a,1,0,100,10,0.5,1,4,false,,1", "a,1,0,100,10,0.25,3,2,TRUE,1.5,2", "a,1,1,100,10,0.5,1,4,1,1,"]
    summary = prepare_text(log(",bid,won,cost,conversions", *rows))
    assert outcomes(read()) == [8, 1, 1.5, 0.25, 2, 6]
    assert read()["conversions"][1] is None
    assert "conversions are not counted: 1." in str(summary)


def test_a_win_with_an_empty_bid_is_not_a_bid_of_zero(prepare_text, read):
    prepare_text(log(",bid,won", "a,1,0,100,10,0.5,1,4,1", "a,1,0,100,10,0.5,1,,1", "a,1,1,100,10,0.5,1,,1"))
    assert (read()["multiplier"], read()["bid_sum"], read()["wins"]) == ([8, None], [None, None], [2, 1])


def test_a_lost_auction_with_a_cost_is_refused(prepare_text):
    with pytest.raises(SegbError, match="row 2, column cost"):
        prepare_text(log(",bid,won,cost", "a,1,0,100,10,0.5,5,4,0,5"))


@pytest.mark.parametrize(
    ("step", "stated", "option", "expected"),
    [(3, "", None, 48), (95, "", None, 96), (3, "", 24, 24), (3, 46, None, 46), (3, 46, 24, 46)],
)
def test_period_length(prepare_text, read, step, stated, option, expected):
    prepare_text(log(",steps", f"a,1,{step},100,10,0.5,1,{stated}"), steps=option)
    assert read()["steps"] == [expected]


@pytest.mark.parametrize(("step", "stated", "column"), [(24, 24, "step"), (1, 48, "steps")])
def test_a_row_must_fit_its_period(prepare_text, step, stated, column):
    with pytest.raises(SegbError, match=f"row 3, column {column}:"):
        prepare_text(log(",steps", "a,1,0,100,10,0.5,1,24", f"a,1,{step},100,10,0.5,1,{stated}"))


def test_landscapes_equal_replaying_every_auction(prepare_text, read):
    random = np.random.default_rng(0)
    grid = 10 * 2 ** (np.arange(-64, 41) / 8)
    pvalue = np.concatenate([random.lognormal(-4, 2, 300), [0, 0, 0.5, 0.5, 0.5, 1e-300]])
    price = np.concatenate([random.lognormal(-2, 2, 300), [0, 1, 0, 5, 160, 1e18]])
    step = np.arange(len(price)) % 2
    # The target changes at step 1, and the grid keeps to the first.
    prepare_text(
        log("", *(f"a,1,{s},100,{10 + s},{v},{p}" for s, v, p in zip(step, pvalue, price, strict=True)))
    )
    landscapes = read("landscapes")
    won = np.concatenate([(grid[:, None] * pvalue >= price) & (step == s) for s in (0, 1)])
    assert landscapes["multiplier"] == pytest.approx(np.tile(grid, 2))
    assert landscapes["wins"] == won.sum(axis=1).tolist()
    assert landscapes["cost"] == pytest.approx(won @ price)
    assert landscapes["expected_conversions"] == pytest.approx(won @ pvalue)
