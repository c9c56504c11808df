"""How a server is set up. `segb serve --help` explains each setting."""

from dataclasses import dataclass, field
from pathlib import Path

from platformdirs import user_state_path

from segb.runtime.bundle import STARTER, Bundle
from segb.runtime.device import Device, Runtime
from segb.runtime.loading import load_model
from segb.runtime.model import BundleModel
from segb.runtime.threads import default_threads


@dataclass(frozen=True)
class Settings:
    model: Path = STARTER
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    redis_url: str | None = field(default=None, repr=False)
    redis_password: str | None = field(default=None, repr=False)
    state_dir: Path = field(default_factory=lambda: user_state_path("segb"))
    models_dir: Path | None = None
    record_dir: Path | None = None
    record_megabytes: int = 5000  # four days of 100,000 campaigns
    runtime: Runtime = Runtime.ONNX
    device: Device = Device.AUTO
    threads: int | None = None
    deadline_ms: int = 80
    batch_deadline_ms: int = 20_000
    history_ttl_seconds: int = 48 * 3600
    max_pending: int = 1024
    api_key: str | None = field(default=None, repr=False)
    admin_key: str | None = field(default=None, repr=False)

    @property
    def models_folder(self) -> Path:
        return self.models_dir or self.state_dir / "models"

    @property
    def record_folder(self) -> Path:
        return self.record_dir or self.state_dir / "decisions"

    def load(self, bundle: Bundle) -> BundleModel:
        threads = self.threads or default_threads(bundle, self.workers)
        return load_model(bundle, self.runtime, self.device, threads)
