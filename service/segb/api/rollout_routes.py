"""Uploading bundles, and reading and changing the rollout."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Body, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from segb.errors import SegbError
from segb.rollout.archive import Archive
from segb.rollout.commands import Command
from segb.rollout.registry import ZIP, ModelRegistry, pack
from segb.rollout.state import ModelRef
from segb.rollout.status import Status
from segb.runtime.bundle import MAX_BUNDLE_BYTES
from segb.runtime.loading import seconds_for_a_decision
from segb.schemas import Invalid, Refusal
from segb.serving.inference import Inference
from segb.serving.pipeline import DECIDING_SHARE
from segb.serving.rollout_sync import RolloutSync
from segb.settings import Settings

MAX_COMMAND_BYTES = 2**14
BYTES, JSON_LINES = "application/octet-stream", "application/jsonl"
BINARY = {"schema": {"type": "string", "format": "binary"}}
UPLOAD_TYPES = (ZIP, BYTES)  # a web page can send neither to another site without its consent


def rollout_routes(
    settings: Settings, rollout_sync: RolloutSync, registry: ModelRegistry, archive: Archive
) -> APIRouter:
    router = APIRouter(tags=["rollout"], responses={409: {"model": Refusal}, 503: {"model": Refusal}})

    def admit(inference: Inference) -> None:
        milliseconds = 1000 * seconds_for_a_decision(inference.model)
        if milliseconds > DECIDING_SHARE * settings.deadline_ms:
            raise SegbError(
                f"{inference.model.version} takes {milliseconds:.0f} ms for one decision here, so it would "
                f"never meet the deadline of {settings.deadline_ms} ms."
            )

    @router.get("/rollout")
    async def show_rollout() -> Status:
        """What every replica should be serving."""
        await rollout_sync.refresh()
        return rollout_sync.status

    @router.post("/rollout", responses={422: {"model": Invalid}}, max_body_size=MAX_COMMAND_BYTES)
    async def change_rollout(command: Annotated[Command, Body()]) -> Status:
        """A model that does not load, bid soundly and keep the deadline here is refused with 409."""
        return await rollout_sync.command(command, admit)

    @router.get(
        "/rollout/outcomes", response_class=StreamingResponse, responses={200: {"content": {JSON_LINES: {}}}}
    )
    async def list_outcomes() -> StreamingResponse:
        """A line of JSON for each stored period that joined a split."""

        async def lines() -> AsyncIterator[str]:
            async for page in archive.outcomes():
                yield "".join(f"{outcome.model_dump_json()}\n" for outcome in page)

        await rollout_sync.refresh()  # a store that is down gets a 503, and not a broken stream
        return StreamingResponse(lines(), media_type=JSON_LINES)

    @router.post(
        "/models",
        responses={400: {"model": Refusal}, 415: {"model": Refusal}},
        openapi_extra={"requestBody": {"content": dict.fromkeys(UPLOAD_TYPES, BINARY)}},
        max_body_size=MAX_BUNDLE_BYTES,
    )
    async def upload_model(request: Request) -> ModelRef:
        """Keep a zipped bundle for a later command. It serves nobody yet."""
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() not in UPLOAD_TYPES:
            raise HTTPException(415, f"Send the bundle with Content-Type: {ZIP}.")
        try:
            with registry.scratch() as scratch:
                with (scratch / "bundle.zip").open("wb") as file:
                    async for chunk in request.stream():
                        await asyncio.to_thread(file.write, chunk)
                return await asyncio.to_thread(registry.add, scratch / "bundle.zip")
        except (SegbError, ClientDisconnect) as error:
            raise HTTPException(400, str(error)) from error

    @router.get("/models/serving", response_class=Response, responses={200: {"content": {BYTES: BINARY}}})
    def download_model() -> Response:
        """The serving model's bundle, zipped."""
        return Response(pack(registry.read(rollout_sync.wanted.serving)), media_type=BYTES)

    return router
