"""A history as bytes.

    checksum (8) | format version (1) | length of the header (4) | header, as JSON | entries

The checksum covers all that follows it, so it also stands for the whole value in a compare-and-set.
Every later format keeps the first two fields: that is how an older replica tells newer from damaged.
"""

import hashlib
import struct
from collections.abc import Callable
from functools import lru_cache

import msgspec

from segb.storage.history import ENTRY, Arm, History, Origin, Values

FORMAT_VERSION = 2
CHECKSUM_BYTES = 8
HEADERS_CACHED = 1024  # most histories have one of a few
_PREFIX = struct.Struct("<BI")

Header = tuple[tuple[Origin, ...], Values]  # the origins, and any carried totals


class CorruptError(Exception):
    """The bytes are not what was written."""


class NewerFormatError(Exception):
    """A later version of segb wrote the bytes."""


def encode(history: History) -> bytes:
    return seal(_start(history.origins, history.carried) + history.packed)


def decode(stored: bytes) -> History:
    """As its own version wrote it. No bytes are an empty history."""
    if not stored:
        return History()
    content = unseal(stored, FORMAT_VERSION)
    try:
        version, length = _PREFIX.unpack_from(content)
        end = _PREFIX.size + length
        if (len(content) - end) % ENTRY.itemsize:
            raise CorruptError
        return History(content[end:], *_HEADERS[version](content[_PREFIX.size : end]))
    except (struct.error, msgspec.DecodeError, KeyError) as error:
        raise CorruptError from error


@lru_cache(maxsize=HEADERS_CACHED)
def _start(origins: tuple[Origin, ...], carried: Values) -> bytes:
    header = msgspec.json.encode([origins, carried])
    return _PREFIX.pack(FORMAT_VERSION, len(header)) + header


def _header_1(header: bytes) -> Header:
    """The origins alone, which had no warnings."""
    origins = msgspec.json.decode(header, type=list[tuple[str, str, str, Arm | None]])
    return tuple(Origin(*origin) for origin in origins), ()


@lru_cache(maxsize=HEADERS_CACHED)
def _header_2(header: bytes) -> Header:
    return msgspec.json.decode(header, type=Header)


_HEADERS: dict[int, Callable[[bytes], Header]] = {1: _header_1, 2: _header_2}


def seal(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:CHECKSUM_BYTES] + content


def unseal(stored: bytes, format_version: int) -> bytes:
    """The content, which begins with its format version."""
    content = stored[CHECKSUM_BYTES:]
    if not content or hashlib.sha256(content).digest()[:CHECKSUM_BYTES] != stored[:CHECKSUM_BYTES]:
        raise CorruptError
    if content[0] > format_version:
        raise NewerFormatError
    return content
