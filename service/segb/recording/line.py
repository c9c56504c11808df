"""A request and its decision as one line of JSON. Unknown values are null."""

import msgspec

from segb.bidding.records import FIELD_NAMES, Field
from segb.history.entries import Decision, Question

FORMAT_VERSION = 2  # which added `warnings`


def line(question: Question, decision: Decision, recorded: bool, answered_at: float) -> bytes:
    source, reason, model_version, arm, warnings = decision.origin
    values = {
        "segb_record": FORMAT_VERSION,
        "answered_at": answered_at,
        "campaign_id": question.campaign_id,
        "period_id": question.period_id,
        "revision": question.revision,
        **dict(zip(FIELD_NAMES, question.record.tolist(), strict=True)),
        "step": question.step,
        "steps": int(question.record[Field.STEPS]),
        "multiplier": decision.multiplier,
        "spend_cap": decision.spend_cap,
        "planned_budget": decision.planned_budget,
        "source": source,
        "reason": reason or None,
        "model_version": model_version,
        "split": arm and arm.split,
        "arm": arm and arm.name,
        "warnings": warnings,
        "recorded": recorded,
    }
    return msgspec.json.encode(values) + b"\n"
