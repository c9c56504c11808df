"""An ad engine's loop for one campaign, in made-up second-price auctions.

python docs/examples/engine.py [URL]
"""

import os
import random
import sys
import uuid

from segb.client import BidRequest, Client, Totals, UnavailableError

BUDGET, TARGET_CPA, STEPS = 1000.0, 20.0, 48


def play_day(client: Client, period_id: str) -> Totals:
    market = random.Random(0)
    totals = Totals(opportunities=0, wins=0, cost=0, expected_conversions=0, pvalue_sum=0)
    multiplier = allowance = 0.0  # without an answer, a new period bids nothing

    for step in range(STEPS + 1):  # the last request closes the period
        request = BidRequest(
            campaign_id="shoes",
            period_id=period_id,
            step=step,
            steps=STEPS,
            budget=BUDGET,
            target_cpa=TARGET_CPA,
            totals=totals,
        )
        try:
            answer = client.bid(request)
            multiplier, allowance = answer.multiplier, answer.spend_cap
        except UnavailableError as error:  # keep the last multiplier, and what is left of its cap
            print(f"Step {step}: {error}", file=sys.stderr)

        for _ in range(2000 if step < STEPS else 0):
            pvalue, price = market.uniform(0.001, 0.005), market.lognormvariate(-2, 0.8)
            totals.opportunities += 1
            totals.pvalue_sum += pvalue
            if price <= min(multiplier * pvalue, allowance):
                allowance -= price
                totals.wins += 1
                totals.cost += price
                totals.expected_conversions += pvalue
    return totals


if __name__ == "__main__":
    url = sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:8000"
    with Client(url, os.environ.get("SEGB_API_KEY")) as client:
        # A real period is named for its day. This prefix keeps a made-up one out of retraining.
        day = play_day(client, f"replay:{uuid.uuid4().hex}")
    print(f"Spent {day.cost:.2f} of {BUDGET:.0f} for {day.expected_conversions:.1f} expected conversions.")
