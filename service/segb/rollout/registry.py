"""The models folder: each bundle, unchanging, under its checksum. All replicas share it."""

import errno
import io
import json
import lzma
import os
import shutil
import time
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO
from zipfile import BadZipFile, ZipFile

from segb.errors import SegbError
from segb.rollout.state import Base, ModelRef
from segb.runtime.bundle import MANIFEST, MAX_BUNDLE_BYTES, Bundle, read_bundle

MAX_BUNDLE_FILES = 32
SPARE_SECONDS = 24 * 3600  # an unused bundle may be about to be deployed, or still serve at a slow replica
DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EIO)
BUNDLE_FOLDERS = "[0-9a-f]" * 64
SCRATCH = ".arriving-"
ZIP = "application/zip"


class RegistryError(Exception):
    """The models folder cannot be written to."""


class ModelRegistry:
    def __init__(self, folder: Path, start: Path) -> None:
        """`start` is the folder that `--model` names."""
        self.folder, self._start = folder, start

    def read(self, model: ModelRef | Base) -> Bundle:
        if isinstance(model, Base):
            places = self._places(model) + ([self._start] if _version(self._start) == model.version else [])
            if not places:
                raise SegbError(f"{model.version} is not in the models folder {self.folder}.")
            return read_bundle(places[0])
        bundle = read_bundle(self.folder / model.id)
        if label(bundle) != model:
            raise SegbError(f"The bundle {model.id} is {bundle.manifest.model_version}, not the one named.")
        return bundle

    def holds(self, model: ModelRef | Base) -> bool:
        return bool(self._places(model))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder on the registry's own disk, so that a file arrives by a rename."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=self.folder, prefix=SCRATCH) as folder:
                yield Path(folder)
        except OSError as error:
            raise RegistryError(
                f"Cannot write to the models folder {self.folder}: {error.strerror}."
            ) from error

    def add(self, archive: Path) -> ModelRef:
        """Verify and keep a zipped bundle."""
        with self.scratch() as scratch:
            return self._put(unpack(archive, scratch / "bundle"))

    def keep(self, models: Collection[ModelRef | Base]) -> None:
        """Mark these as in use. A base that is this server's `--model` is copied in, for other replicas."""
        for model in models:
            if isinstance(model, Base) and not self.holds(model) and _version(self._start) == model.version:
                self._put(read_bundle(self._start))
            for place in self._places(model):
                with suppress(OSError):
                    os.utime(place)

    def tidy(self, used: Collection[ModelRef | Base]) -> None:
        """Remove the bundles that have been out of use for a day, and what broken uploads left."""
        spared = {place for model in used for place in self._places(model)}
        for folder in {*self.folder.glob(BUNDLE_FOLDERS), *self.folder.glob(f"{SCRATCH}*")} - spared:
            with suppress(OSError, SegbError):  # another replica was first, or it is no bundle
                if folder.stat().st_mtime < time.time() - SPARE_SECONDS and _is_ours(folder):
                    shutil.rmtree(folder)

    def _places(self, model: ModelRef | Base) -> list[Path]:
        if isinstance(model, ModelRef):
            return list(self.folder.glob(model.id))
        return sorted(place for place in self.folder.glob(BUNDLE_FOLDERS) if _version(place) == model.version)

    def _put(self, bundle: Bundle) -> ModelRef:
        """File by file, the manifest last. That also mends a damaged bundle, and removes nothing."""
        model = label(bundle)
        with self.scratch() as scratch:
            (place := self.folder / model.id).mkdir(exist_ok=True)
            for name, content in bundle.contents().items():
                (scratch / name).write_bytes(content)
                (scratch / name).replace(place / name)
        return model


def _version(folder: Path) -> object:
    try:
        return json.loads((folder / MANIFEST).read_bytes())["model_version"]
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _is_ours(folder: Path) -> bool:
    """Whether it holds what the registry wrote there, and nothing else."""
    if folder.name.startswith(SCRATCH):
        return True
    bundle = read_bundle(folder)
    return label(bundle).id == folder.name and {file.name for file in folder.iterdir()} == {
        *bundle.contents()
    }


def label(bundle: Bundle) -> ModelRef:
    return ModelRef(id=bundle.manifest.checksum, version=bundle.manifest.model_version)


def pack(bundle: Bundle) -> bytes:
    archive = io.BytesIO()
    with ZipFile(archive, "w") as zipped:
        for name, content in bundle.contents().items():
            zipped.writestr(name, content)
    return archive.getvalue()


def unpack(archive: Path | IO[bytes], folder: Path) -> Bundle:
    try:
        with ZipFile(archive) as zipped:
            files = zipped.infolist()
            if len(files) > MAX_BUNDLE_FILES or sum(file.file_size for file in files) > MAX_BUNDLE_BYTES:
                raise SegbError(f"A bundle holds at most {MAX_BUNDLE_FILES} files and 1 GiB.")
            zipped.extractall(folder)
    except (BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OSError) as error:
        if getattr(error, "errno", None) in DISK_FAULTS:
            raise
        raise SegbError(f"The bundle is not a readable zip file: {error}") from error
    try:
        return read_bundle(folder)
    except SegbError as error:
        raise SegbError(
            str(error).replace(f"{folder}{os.sep}", "").replace(str(folder), "the zip")
        ) from error
