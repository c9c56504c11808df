"""Showing and resetting a history."""

from urllib.parse import unquote

from fastapi import APIRouter, HTTPException

from segb.api.responses import HistoryResponse, Refusal
from segb.history.store import history_key
from segb.serving.bidder import Deadline
from segb.serving.histories import Histories

PATH = "/campaigns/{campaign_id:path}/periods/{period_id:path}"
DEADLINE_MS = 5000


def history_routes(histories: Histories) -> APIRouter:
    router = APIRouter(tags=["history"], responses={503: {"model": Refusal}})

    @router.get(PATH, responses={404: {"model": Refusal}, 409: {"model": Refusal}})
    async def show_history(campaign_id: str, period_id: str) -> HistoryResponse:
        """What was asked, planned and answered at each step. Percent-encode the ids."""
        ids = _unescape(campaign_id), _unescape(period_id)
        stored = await histories.read(history_key(*ids), Deadline.after(DEADLINE_MS).answer_by)
        history = histories.decode(stored)
        if history is None:
            raise HTTPException(409, "A later version of segb wrote this history.")
        if len(history.entries) == 0:
            raise HTTPException(404, "This history is corrupt." if stored else "There is no such history.")
        return HistoryResponse.of(*ids, history)

    @router.delete(PATH, status_code=204)
    async def reset_history(campaign_id: str, period_id: str) -> None:
        """Forget the period, so that any step and revision is taken next."""
        key = history_key(_unescape(campaign_id), _unescape(period_id))
        await histories.delete(key, Deadline.after(DEADLINE_MS).answer_by)

    return router


def _unescape(segment: str) -> str:
    return unquote(segment, errors="surrogateescape")  # bytes that are not UTF-8 match no id
