"""Why a request was not answered. A refusal never echoes a value: NaN has no JSON, and bodies are large."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from segb.api.responses import Conflict, Invalid, Problem
from segb.errors import SegbError
from segb.history.store import StoreError
from segb.rollout.shelf import ShelfError
from segb.serving.bidder import Stale

MAX_PROBLEMS = 20
MAX_NAME_CHARACTERS = 100


def problems(errors: Sequence[Mapping[str, Any]]) -> list[Problem]:
    return [
        Problem(loc=[_printable(part) for part in error["loc"]], msg=_message(error), type=error["type"])
        for error in errors[:MAX_PROBLEMS]
    ]


def conflict(stale: Stale) -> Conflict:
    return Conflict(
        detail="The history already holds a later step or a higher revision.",
        latest_step=stale.latest_step,
        latest_revision=stale.latest_revision,
    )


def add_refusals(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        return JSONResponse(Invalid(detail=problems(error.errors())).model_dump(), 422)

    @app.exception_handler(StoreError)
    async def store_down(_: Request, error: StoreError) -> JSONResponse:
        return _try_later(f"The history store is unavailable: {error}.")

    @app.exception_handler(ShelfError)
    async def shelf_down(_: Request, error: ShelfError) -> JSONResponse:
        return _try_later(str(error))

    @app.exception_handler(SegbError)
    async def refused(_: Request, error: SegbError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 409)


@cache
def overloaded() -> JSONResponse:
    return _try_later("The service is overloaded.")


def _try_later(detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail}, 503, {"Retry-After": "1"})


def _message(error: Mapping[str, Any]) -> str:
    if error["type"] == "union_tag_invalid":  # whose own message quotes the value
        return f"{error['ctx']['discriminator']} must be one of {error['ctx']['expected_tags']}"
    return str(error["msg"])


def _printable(part: str | int) -> str | int:
    """An unknown field's name is the sender's text, and may not even be valid Unicode."""
    return part[:MAX_NAME_CHARACTERS].encode(errors="replace").decode() if isinstance(part, str) else part
