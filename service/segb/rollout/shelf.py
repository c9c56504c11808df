"""The models folder: each uploaded bundle, unchanging, under its checksum. All replicas share it."""

import errno
import io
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
from segb.rollout.state import Shelved
from segb.runtime.bundle import Bundle, read_bundle

MAX_BUNDLE_BYTES = 2**30
MAX_BUNDLE_FILES = 32
SPARE_SECONDS = (
    24 * 3600
)  # an unused bundle may be about to be deployed, or still be served by a slow replica
DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EIO)
ROLLOUT_COPY = "rollout"


class ShelfError(Exception):
    """The models folder cannot be written to."""


class Shelf:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, model: Shelved) -> Bundle:
        bundle = read_bundle(self._folder / model.id)
        if label(bundle) != model:
            raise SegbError(f"The bundle {model.id} is {bundle.manifest.model_version}, not the one named.")
        return bundle

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder on the shelf's own disk, so that a bundle arrives by a rename."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=self._folder, prefix=".arriving-") as folder:
                yield Path(folder)
        except OSError as error:
            raise ShelfError(
                f"Cannot write to the models folder {self._folder}: {error.strerror}."
            ) from error

    def add(self, archive: Path) -> Shelved:
        """Verify and keep a zipped bundle."""
        with self.scratch() as scratch:
            model = label(unpack(archive, scratch / "bundle"))
            place = self._folder / model.id
            try:
                self.read(model)
            except SegbError:  # absent, or damaged since
                shutil.rmtree(place, ignore_errors=True)
                (scratch / "bundle").rename(place)
            os.utime(place)
        return model

    def keep_rollout(self, stored: bytes) -> None:
        """A copy, for when the store is emptied while no worker runs."""
        with self.scratch() as scratch:
            (scratch / ROLLOUT_COPY).write_bytes(stored)
            (scratch / ROLLOUT_COPY).replace(self._folder / ROLLOUT_COPY)

    def kept_rollout(self) -> bytes:
        try:
            return (self._folder / ROLLOUT_COPY).read_bytes()
        except OSError:
            return b""

    def tidy(self, used: Collection[Shelved]) -> None:
        """Remove old bundles that the rollout no longer names."""
        for folder in [*self._folder.glob("[0-9a-f]" * 64), *self._folder.glob(".arriving-*")]:
            with suppress(OSError):  # another replica was first
                spare = folder.stat().st_mtime < time.time() - SPARE_SECONDS
                if spare and folder.name not in {model.id for model in used}:
                    shutil.rmtree(folder)


def label(bundle: Bundle) -> Shelved:
    return Shelved(id=bundle.manifest.checksum, version=bundle.manifest.model_version)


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
