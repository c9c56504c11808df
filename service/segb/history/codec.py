"""A history as bytes.

    checksum (8) | format version (1) | length of the header (4) | header, as JSON | entries

The checksum covers all that follows it, so it also stands for the whole value in a compare-and-set.
Every later format keeps the first two fields: that is how an older replica tells newer from damaged.
"""

import hashlib
import struct
from collections.abc import Callable

import msgspec
import numpy as np

from segb.bidding.resets import NOTHING
from segb.history.entries import ENTRY, Arm, History, Origin

FORMAT_VERSION = 2
CHECKSUM_BYTES = 8
_PREFIX = struct.Struct("<BI")
_HEADER_1 = msgspec.json.Decoder(list[tuple[str, str, str, Arm | None]])  # the origins, which had no warnings
_HEADER_2 = msgspec.json.Decoder(tuple[tuple[Origin, ...], list[float]])  # origins, and any carried totals


class CorruptError(Exception):
    """The bytes are not what was written."""


class NewerFormatError(Exception):
    """A later version of segb wrote the bytes."""


def encode(history: History) -> bytes:
    header = msgspec.json.encode([history.origins, history.carried.tolist() if history.carried.any() else []])
    return seal(_PREFIX.pack(FORMAT_VERSION, len(header)) + header + history.entries.tobytes())


def decode(stored: bytes) -> History:
    """As its own version wrote it. No bytes are an empty history."""
    if not stored:
        return History()
    content = unseal(stored, FORMAT_VERSION)
    try:
        version, length = _PREFIX.unpack_from(content)
        end = _PREFIX.size + length
        return _DECODERS[version](content[_PREFIX.size : end], content[end:])
    except (struct.error, msgspec.DecodeError, ValueError, KeyError) as error:
        raise CorruptError from error


def _decode_1(header: bytes, entries: bytes) -> History:
    origins = tuple(Origin(*origin) for origin in _HEADER_1.decode(header))
    return History(np.frombuffer(entries, ENTRY), origins)


def _decode_2(header: bytes, entries: bytes) -> History:
    origins, carried = _HEADER_2.decode(header)
    return History(np.frombuffer(entries, ENTRY), origins, np.array(carried) if carried else NOTHING)


_DECODERS: dict[int, Callable[[bytes, bytes], History]] = {1: _decode_1, 2: _decode_2}


def seal(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:CHECKSUM_BYTES] + content


def unseal(stored: bytes, format_version: int) -> bytes:
    """The content, which begins with its format version."""
    content = stored[CHECKSUM_BYTES:]
    if not content or seal(content) != stored:
        raise CorruptError
    if content[0] > format_version:
        raise NewerFormatError
    return content
