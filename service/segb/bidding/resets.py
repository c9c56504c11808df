"""An engine that restarts counts from 0 again. Traffic cannot be refunded, so totals whose traffic falls have
been reset, and what they lost is carried forward: spent money stays spent."""

import numpy as np

from segb.bidding.records import TOTALS, Field, Floats

TRAFFIC, COST = Field.OPPORTUNITIES - TOTALS.start, Field.COST - TOTALS.start
NOTHING = np.zeros(TOTALS.stop - TOTALS.start)
ROUNDING = 0.01  # a smaller fall in traffic is a correction
LEAST_GLITCH = 1.5  # x the traffic that was to be expected


def carried_totals(earlier: Floats, carried: Floats, request: Floats) -> Floats:
    """What to add to the request's totals. `earlier` holds the believed records so far, and the last of them
    includes `carried`."""
    last, sent = earlier[-1], request[TOTALS]
    last_sent = last[TOTALS] - carried
    fell = sent[TRAFFIC] < (1 - ROUNDING) * last_sent[TRAFFIC] and sent[COST] < last_sent[COST]
    if fell and not _was_a_glitch(earlier, sent[TRAFFIC] + carried[TRAFFIC]):
        # Totals either began again from 0, or went back to a checkpoint: whichever they are nearer to.
        restarted = sent[TRAFFIC] < (_usual_gain(last, request) + last_sent[TRAFFIC]) / 2
        return np.asarray(carried + np.fmax(last_sent if restarted else last_sent - sent, 0))
    if carried[TRAFFIC] and _is_restored(last, carried, request):
        return NOTHING
    return carried


def _was_a_glitch(earlier: Floats, traffic: float) -> bool:
    """Whether the last request was the odd one out, and `traffic` follows on from the one before it."""
    last = earlier[-1]
    if len(earlier) == 1 or earlier[-2, Field.OPPORTUNITIES] == 0 or earlier[-2, Field.STEP] == 0:
        return bool(traffic > 0 and last[Field.COST] > 2 * last[Field.BUDGET])
    before, claimed = earlier[-2:, Field.OPPORTUNITIES]
    jumped = claimed > LEAST_GLITCH * before * last[Field.STEP] / earlier[-2, Field.STEP]
    return bool(jumped and before <= traffic < np.sqrt(before) * np.sqrt(claimed))


def _is_restored(last: Floats, carried: Floats, request: Floats) -> bool:
    """Whether traffic has grown by nearer to all that was lost than to its usual amount."""
    gained = request[Field.OPPORTUNITIES] - (last[Field.OPPORTUNITIES] - carried[TRAFFIC])
    holds_the_loss = (request[TOTALS][[TRAFFIC, COST]] >= (1 - ROUNDING) * carried[[TRAFFIC, COST]]).all()
    return bool(holds_the_loss and gained > _usual_gain(last, request) + carried[TRAFFIC] / 2)


def _usual_gain(last: Floats, request: Floats) -> float:
    """The traffic between the two, at the period's mean rate."""
    then, now = (record[Field.STEP] / record[Field.STEPS] for record in (last, request))
    return float(last[Field.OPPORTUNITIES] * (now - then) / then) if then else 0.0
