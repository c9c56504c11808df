"""A campaign's memory as bytes, at most 4 KB.

checksum (8) | format version (1) | its periods and its ledger, as float32 | the id of its open period
"""

from typing import NamedTuple

import numpy as np

from segb.bidding.memory import Memory
from segb.storage.codec import CorruptError, seal, unseal

FORMAT_VERSION = 1
_EMPTY = Memory.empty(1)
_LEDGER_AT = 1 + _EMPTY.periods.nbytes
_ID_AT = _LEDGER_AT + _EMPTY.ledger.nbytes


class StoredMemory(NamedTuple):
    memory: Memory = _EMPTY  # of one campaign
    open_period: str = ""  # which has begun and not closed. The next one to begin takes it as it stands


def encode(stored: StoredMemory) -> bytes:
    arrays = (part.astype("<f4").tobytes() for part in (stored.memory.periods, stored.memory.ledger))
    return seal(
        b"".join([bytes([FORMAT_VERSION]), *arrays, stored.open_period.encode(errors="surrogatepass")])
    )


def decode(stored: bytes) -> StoredMemory:
    """No bytes are an empty memory."""
    if not stored:
        return StoredMemory()
    content = unseal(stored, FORMAT_VERSION)
    try:
        periods = np.frombuffer(content[1:_LEDGER_AT], "<f4").reshape(_EMPTY.periods.shape)
        ledger = np.frombuffer(content[_LEDGER_AT:_ID_AT], "<f4").reshape(_EMPTY.ledger.shape)
        return StoredMemory(Memory(periods, ledger), content[_ID_AT:].decode(errors="surrogatepass"))
    except ValueError as error:
        raise CorruptError from error
