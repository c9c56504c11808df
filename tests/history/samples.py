import numpy as np

from segb.bidding.records import Field
from segb.history.entries import Decision, History, Origin, Question


def question(step):
    record = np.random.default_rng(step).random(len(Field))
    record[[Field.STEP, Field.STEPS, Field.OPPORTUNITIES]] = step, 48, step
    record[[Field.PRICE_SUM, Field.MULTIPLIER]] = np.nan
    return Question("campaign", "day", 2**63 - 1, record)


def decision(step):
    return Decision(step + 0.1, 50.0, 900.0, Origin("model", "", f"starter-{step // 24:06}"))


def day(steps):
    history = History()
    for step in range(steps):
        history = history.with_answer(question(step), decision(step))
    return history
