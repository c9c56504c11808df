"""A running server as a bidder."""

import math
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import httpx
import numpy as np

from segb.bidding.decide import Decisions
from segb.bidding.records import FORECAST, TOTALS, Field, Floats
from segb.errors import SegbError
from segb_training.evaluation.bidders import Keys, replay_period_id

BATCH = 100
TIMEOUT_SECONDS = 30


class RemoteBidder:
    """Sends each step through POST /bid/batch. The server keeps the histories, as it does for an engine."""

    def __init__(self, url: str, api_key: str | None) -> None:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        try:
            self._client = httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT_SECONDS)
        except httpx.InvalidURL as error:
            raise SegbError(f"--url is not a URL: {error}") from error
        self._open: set[tuple[str, str]] = set()
        self._step = 0
        self.version = ""  # of the model that answered last

    def __call__(self, records: Floats, keys: Keys) -> Decisions:
        step = int(records[0, -1, Field.STEP])
        if step <= self._step:  # another replay begins
            self._open.clear()
        self._step = step
        for key in set(keys) - self._open:
            self._reset(*key)
        self._open.update(keys)

        requests = [_request(record, *key) for record, key in zip(records[:, -1], keys, strict=True)]
        answers = []
        for start in range(0, len(requests), BATCH):
            body = {"requests": requests[start : start + BATCH]}
            answers += self._send("POST", "/bid/batch", body).json()["responses"]
        for key, answer in zip(keys, answers, strict=True):
            if "error" in answer:
                raise SegbError(f"The server refused campaign {key[0]}, period {key[1]}: {answer['error']}")
        self.version = answers[-1]["model_version"]
        return Decisions(
            multiplier=np.array([answer["multiplier"] for answer in answers]),
            spend_cap=np.array([answer["spend_cap"] for answer in answers]),
            source=np.array([answer["source"] for answer in answers]),
            reason=np.array([answer["reason"] or "" for answer in answers]),
            planned_budget=np.array(
                [(answer["plan"] or {}).get("remaining_budget", np.nan) for answer in answers]
            ),
        )

    def close(self) -> None:
        self._client.close()

    def _reset(self, campaign_id: str, period_id: str) -> None:
        # Dots are escaped too, or an id of ".." would be read as a path.
        campaign, period = (
            quote(name, safe="").replace(".", "%2E") for name in (campaign_id, replay_period_id(period_id))
        )
        self._send("DELETE", f"/campaigns/{campaign}/periods/{period}", allowed=(404,))

    def _send(self, method: str, path: str, body: Any = None, allowed: Sequence[int] = ()) -> httpx.Response:
        try:
            response = self._client.request(method, path, json=body)
        except httpx.HTTPError as error:
            raise SegbError(f"Cannot reach the server: {error}") from error
        if not response.is_success and response.status_code not in allowed:
            raise SegbError(
                f"The server answered {method} {path} with {response.status_code}: {response.text[:300]}"
            )
        return response


def _request(record: Floats, campaign_id: str, period_id: str) -> dict[str, Any]:
    def known(fields: Sequence[Field]) -> dict[str, float]:
        values = {field.name.lower().removeprefix("forecast_"): float(record[field]) for field in fields}
        return {name: value for name, value in values.items() if not math.isnan(value)}

    return {
        "campaign_id": campaign_id,
        "period_id": replay_period_id(period_id),
        "step": int(record[Field.STEP]),
        "steps": int(record[Field.STEPS]),
        **known([Field.BUDGET, Field.TARGET_CPA]),
        "totals": known(list(Field)[TOTALS]),
        "forecast": known(list(Field)[FORECAST]) or None,
    }
