"""What the service answers."""

import math
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel

from segb.api.requests import Forecast, Totals
from segb.bidding.records import FIELD_NAMES
from segb.history.entries import ArmName, Decision, History, WarningCode


class Plan(BaseModel):
    """The state that the planner expects after this step."""

    remaining_budget: float


class _Decided(BaseModel):
    multiplier: float
    spend_cap: float
    source: Literal["model", "fallback", "guardrail"]
    reason: str | None
    model_version: str
    arm: ArmName | None
    plan: Plan | None
    warnings: list[WarningCode] = []


class BidResponse(_Decided):
    bids: list[float] | None
    recorded: bool

    @classmethod
    def of(cls, decision: Decision, recorded: bool, pvalues: list[float] | None) -> "BidResponse":
        bids = None if pvalues is None else [decision.multiplier * pvalue for pvalue in pvalues]
        return cls(**_decided(decision), bids=bids, recorded=recorded)


class Problem(BaseModel):
    loc: list[str | int]
    msg: str
    type: str


class Invalid(BaseModel):
    detail: list[Problem]


class Refusal(BaseModel):
    detail: str


class Conflict(Refusal):
    latest_step: int
    latest_revision: int


class InvalidItem(Invalid):
    status: Literal[422] = 422


class ConflictItem(Conflict):
    status: Literal[409] = 409


class FailedItem(BaseModel):
    error: InvalidItem | ConflictItem


class BatchResponse(BaseModel):
    responses: list[BidResponse | FailedItem]


class Entry(_Decided):
    """One step: what was asked, planned and answered."""

    step: int
    steps: int
    revision: int
    budget: float
    target_cpa: float
    min_multiplier: float | None
    max_multiplier: float | None
    totals: Totals
    forecast: Forecast | None
    answered_at: datetime


class HistoryResponse(BaseModel):
    campaign_id: str
    period_id: str
    latest_step: int
    steps: list[Entry]

    @classmethod
    def of(cls, campaign_id: str, period_id: str, history: History) -> "HistoryResponse":
        steps = [_entry(history, index) for index in range(len(history.entries))]
        return cls(campaign_id=campaign_id, period_id=period_id, latest_step=history.latest_step, steps=steps)


def _decided(decision: Decision) -> dict[str, Any]:
    source, reason, model_version, arm, warnings = decision.origin
    return {
        "multiplier": decision.multiplier,
        "spend_cap": decision.spend_cap,
        "source": source,
        "reason": reason or None,
        "model_version": model_version,
        "arm": arm.name if arm else None,
        "plan": {"remaining_budget": decision.planned_budget} if source == "model" else None,
        "warnings": warnings,
    }


def _entry(history: History, index: int) -> Entry:
    entry = history.entries[index]
    values = [None if math.isnan(value) else value for value in entry["record"].tolist()]
    asked = dict(zip(FIELD_NAMES, values, strict=True))
    forecast = {name: asked[f"forecast_{name}"] for name in Forecast.model_fields}
    return Entry.model_validate(
        {
            **asked,
            **_decided(history.decision(index)),
            "revision": int(entry["revision"]),
            "totals": {name: asked[name] for name in Totals.model_fields},
            "forecast": None if None in forecast.values() else forecast,
            "answered_at": datetime.fromtimestamp(entry["answered_at"], UTC),
        }
    )
