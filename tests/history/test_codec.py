import numpy as np
import pytest

from segb.bidding.records import Field
from segb.history.codec import FORMAT_VERSION, CorruptError, NewerFormatError, decode, encode, seal
from segb.history.entries import ENTRY
from tests.history.samples import day, decision, question


def test_a_history_comes_back_exactly():
    history = decode(encode(day(48)))
    assert [history.decision(step) for step in range(48)] == [decision(step) for step in range(48)]
    assert history.already_answered(question(47))
    assert not history.already_answered(question(48))


def test_the_layout_changes_only_with_the_format_version():
    assert (FORMAT_VERSION, ENTRY.itemsize, Field.MULTIPLIER) == (2, 178, 17)


def test_records_hold_served_multipliers_and_leave_out_a_replaced_step():
    records = day(3).records_for(question(2))
    assert records[:, Field.STEP].tolist() == [0, 1, 2]
    np.testing.assert_array_equal(records[:, Field.MULTIPLIER], [0.1, 1.1, np.nan])


def test_any_changed_byte_or_cut_is_corrupt():
    stored = encode(day(2))
    for position in range(len(stored)):
        flipped = stored[:position] + bytes([stored[position] ^ 2]) + stored[position + 1 :]
        for damaged in (flipped, stored[: position or 1]):
            with pytest.raises(CorruptError):
                decode(damaged)


def test_a_later_format_is_told_from_damage():
    with pytest.raises(NewerFormatError):
        decode(seal(bytes([FORMAT_VERSION + 1]) + b"anything"))
