"""A history as bytes.

    checksum (8) | format version (1) | length of the origins (4) | origins, as JSON | entries

The checksum covers all that follows it, so it also stands for the whole value in a compare-and-set.
Every later format keeps the first two fields: that is how an older replica tells newer from damaged.
"""

import hashlib
import struct

import msgspec
import numpy as np

from segb.history.entries import ENTRY, History, Origin

FORMAT_VERSION = 1
CHECKSUM_BYTES = 8
_HEADER = struct.Struct("<BI")
_ORIGINS = msgspec.json.Decoder(tuple[Origin, ...])


class CorruptError(Exception):
    """The bytes are not what was written."""


class NewerFormatError(Exception):
    """A later version of segb wrote the bytes."""


def encode(history: History) -> bytes:
    origins = msgspec.json.encode(history.origins)
    return seal(_HEADER.pack(FORMAT_VERSION, len(origins)) + origins + history.entries.tobytes())


def decode(stored: bytes) -> History:
    """No bytes are an empty history."""
    if not stored:
        return History()
    content = unseal(stored, FORMAT_VERSION)
    try:
        entries_start = _HEADER.size + _HEADER.unpack_from(content)[1]
        origins = _ORIGINS.decode(content[_HEADER.size : entries_start])
        return History(np.frombuffer(content, ENTRY, offset=entries_start), origins)
    except (struct.error, msgspec.DecodeError, ValueError) as error:
        raise CorruptError from error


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
