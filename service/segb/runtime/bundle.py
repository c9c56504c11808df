"""A model bundle: an ONNX graph, its weights, and a manifest that describes and checks them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from segb.bidding.features import FEATURES
from segb.errors import SegbError

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
GRAPH = "model.onnx"
INT8_GRAPH = "model.int8.onnx"  # for the CPU; only large networks have one
WEIGHTS = "weights.safetensors"  # for PyTorch
# By format version. Version 1 kept planner and policy apart.
GRAPH_FILES = {1: ("planner.onnx", "policy.onnx"), 2: (GRAPH,)}
INT8_GRAPH_FILES = {1: ("planner.int8.onnx", "policy.int8.onnx"), 2: (INT8_GRAPH,)}
MAX_VERSION_CHARACTERS = 200
STARTER = Path(__file__).parent.parent / "starter"


class _Versioned(BaseModel):
    format_version: int


class Contents(BaseModel):
    """Everything in the manifest but its own checksum."""

    format_version: int = FORMAT_VERSION
    model_version: str = Field(max_length=MAX_VERSION_CHARACTERS)
    checksums: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], str]  # SHA-256 by file name
    features: tuple[str, ...] = FEATURES
    feature_ranges: dict[str, tuple[float, float]] = {}  # the lowest and highest values in training
    context: int = Field(gt=0)
    diffusion_steps: int = Field(gt=0)
    target_return: float = Field(allow_inf_nan=False)
    settings: dict[str, Any]
    data_fingerprint: str
    validation: dict[str, Any]


class Manifest(Contents):
    checksum: str  # of the other fields: a damaged target return would bid wrongly in silence

    @classmethod
    def seal(cls, contents: Contents) -> "Manifest":
        fields = contents.model_dump_json(include=set(Contents.model_fields))
        return cls(**contents.model_dump(exclude={"checksum"}), checksum=checksum(fields.encode()))


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    files: dict[str, bytes]  # verified, so that a later change on disk cannot slip in

    @property
    def has_int8(self) -> bool:
        return self.files.keys() >= set(INT8_GRAPH_FILES[self.manifest.format_version])

    @property
    def graph_size(self) -> int:
        """In bytes, in fp32."""
        return sum(len(self.files[name]) for name in GRAPH_FILES[self.manifest.format_version])

    def graph(self, *, int8: bool = False) -> bytes:
        """The one graph that plans and acts."""
        version = self.manifest.format_version
        parts = [self.files[name] for name in (INT8_GRAPH_FILES if int8 else GRAPH_FILES)[version]]
        if version == 1:
            from segb.runtime.graphs import join

            return join(*parts)
        return parts[0]

    def contents(self) -> dict[str, bytes]:
        """Every file of its folder, the manifest last."""
        return self.files | {MANIFEST: self.manifest.model_dump_json(indent=1).encode() + b"\n"}


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def bundle_folder(given: Path) -> Path:
    """`starter` names the bundled model, unless there is a folder of that name."""
    return STARTER if given == Path("starter") and not given.exists() else given


def read_bundle(folder: Path) -> Bundle:
    """Read and verify a bundle, or say what is wrong with it."""
    try:
        text = (folder / MANIFEST).read_bytes()
        version = _Versioned.model_validate_json(text).format_version
        if version not in GRAPH_FILES:
            raise SegbError(
                f"The bundle in {folder} has format version {version}, and this segb reads versions "
                f"1 to {FORMAT_VERSION}. Upgrade segb."
            )
        manifest = Manifest.model_validate_json(text)
        if Manifest.seal(manifest).checksum != manifest.checksum:
            raise SegbError(f"The bundle in {folder} is damaged: {MANIFEST} does not match its checksum.")
        names = {*GRAPH_FILES[version], *manifest.checksums}
        files = {name: (folder / name).read_bytes() for name in names}
    except OSError as error:
        raise SegbError(f"Cannot read the bundle in {folder}: {error.strerror}: {error.filename}") from error
    except ValidationError as error:
        first = error.errors()[0]
        where = ": ".join([MANIFEST, *map(str, first["loc"])])
        raise SegbError(f"The bundle in {folder} is damaged: {where}: {first['msg']}") from error
    for name, content in files.items():
        if checksum(content) != manifest.checksums.get(name):
            raise SegbError(f"The bundle in {folder} is damaged: {name} does not match its checksum.")
    if manifest.features != FEATURES:
        raise SegbError(f"The bundle in {folder} was trained on other features than this segb computes.")
    return Bundle(manifest, files)
