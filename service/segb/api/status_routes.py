"""Health, readiness and metrics."""

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from segb.schemas import Refusal
from segb.serving.device_recovery import DeviceRecovery
from segb.serving.metrics import Metrics
from segb.serving.rollout_sync import RolloutSync


def status_routes(rollout_sync: RolloutSync, recovery: DeviceRecovery, metrics: Metrics) -> APIRouter:
    router = APIRouter(tags=["status"])

    @router.get("/healthz", responses={503: {"model": Refusal}})
    async def health() -> dict[str, str]:
        """The process is alive, and needs no restart."""
        if recovery.needs_restart:
            raise HTTPException(503, "The GPU has failed, and only a restart can bring it back.")
        return {"status": "ok"}

    @router.get("/readyz", responses={503: {"model": Refusal}})
    async def readiness() -> dict[str, str]:
        """A worker listens only once its model is warm. It stays ready without its store, to fall back."""
        if rollout_sync.models.controller_reason == "model_unavailable":  # which halts a rolling update
            raise HTTPException(503, "The deployed model cannot be loaded.")
        if recovery.failed_models:
            raise HTTPException(503, "The GPU has failed.")
        model = rollout_sync.models.serving.model
        return {"status": "ready", "model_version": model.version, "provider": model.provider}

    @router.get("/metrics", response_class=PlainTextResponse)
    def show_metrics() -> Response:  # not async: it reads every worker's files
        """Prometheus metrics, summed over the workers."""
        return Response(metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router
