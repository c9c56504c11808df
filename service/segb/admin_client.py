"""The rollout routes of a running server, as `segb rollout` and `segb retrain` call them."""

import io
from pathlib import Path
from typing import Any

import httpx

from segb.errors import SegbError
from segb.rollout.commands import Command
from segb.rollout.outcomes import Outcome
from segb.rollout.registry import ZIP, pack, unpack
from segb.rollout.state import ModelRef
from segb.rollout.status import Status
from segb.runtime.bundle import Bundle
from segb.text import printable

TIMEOUT = httpx.Timeout(300, connect=5)


class AdminClient:
    """Nothing is retried: a second rollback would go back one model further."""

    def __init__(self, url: str, admin_key: str | None) -> None:
        headers = {b"Authorization": f"Bearer {admin_key}".encode()} if admin_key else {}
        try:
            self._http = httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT)
        except httpx.InvalidURL:
            raise SegbError("The server's URL is not valid. Write http://host:port.") from None

    def close(self) -> None:
        self._http.close()

    def status(self) -> Status:
        return Status.model_validate_json(self._call("GET", "/rollout").content)

    def send(self, command: Command) -> Status:
        return Status.model_validate_json(self._call("POST", "/rollout", json=command.model_dump()).content)

    def upload(self, bundle: Bundle) -> ModelRef:
        self.status()  # a wrong key is then reported, and not taken for a broken upload
        reply = self._call("POST", "/models", content=pack(bundle), headers={"Content-Type": ZIP})
        return ModelRef.model_validate_json(reply.content)

    def download_serving(self, folder: Path) -> Bundle:
        return unpack(io.BytesIO(self._call("GET", "/models/serving").content), folder)

    def outcomes(self) -> list[Outcome]:
        lines = self._call("GET", "/rollout/outcomes").content.splitlines()
        outcomes = map(Outcome.model_validate_json, lines)
        return list({(outcome.campaign_id, outcome.period_id): outcome for outcome in outcomes}.values())

    def _call(self, method: str, path: str, **options: Any) -> httpx.Response:
        server = self._http.base_url.copy_with(userinfo=b"")
        try:
            reply = self._http.request(method, path, **options)
        except httpx.HTTPError as error:  # its message can quote the key
            raise SegbError(f"No answer from {server} ({type(error).__name__}). Check --url.") from None
        if reply.status_code == 401:
            raise SegbError(f"{server} needs its admin key in SEGB_ADMIN_KEY, on the server and here.")
        if not reply.is_success:
            explained = reply.headers.get("content-type") == "application/json"
            detail = reply.json().get("detail") if explained else reply.reason_phrase
            raise SegbError(f"{server} answered {reply.status_code}: {printable(str(detail))}")
        return reply
