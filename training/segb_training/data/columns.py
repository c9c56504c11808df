"""What a log's cell may hold, as SQL that turns its text into a value."""

from dataclasses import dataclass

LARGEST = 1e18
MOST_STEPS = 86_400


@dataclass(frozen=True)
class Kind:
    sql_type: str
    parse: str  # SQL over `{text}`, which is trimmed and null when empty
    valid: str  # SQL over `{value}`, the parsed cell
    expected: str  # completes "expected ..." in an error


@dataclass(frozen=True)
class Column:
    header: str
    name: str
    kind: Kind
    required: bool = True  # else the column may be absent and its cells empty


@dataclass(frozen=True)
class LogFormat:
    title: str
    columns: tuple[Column, ...]


def whole_number(lowest: int, highest: int) -> Kind:
    return Kind(
        "BIGINT",
        _NUMBER,
        f"{{value}} BETWEEN {lowest} AND {highest} AND {{value}} = floor({{value}})",
        f"a whole number from {lowest} to {highest}",
    )


_NUMBER = "try_cast({text} AS DOUBLE)"
_SPELLING = "with a decimal point and no thousands separator"

TEXT_ID = Kind("VARCHAR", "{text}", "true", "an id")
# AuctionNet numbers its ids and writes them as floats. The integer type turns 14.0 into the id 14.
NUMBER_ID = whole_number(0, 2**53)
# DuckDB sorts NaN above every number, so the upper bounds refuse it too.
AMOUNT = Kind(
    "DOUBLE", _NUMBER, f"{{value}} BETWEEN 0 AND {LARGEST}", f"a number from 0 to {LARGEST}, {_SPELLING}"
)
POSITIVE = Kind(
    "DOUBLE",
    _NUMBER,
    f"{{value}} > 0 AND {{value}} <= {LARGEST}",
    f"a number above 0 and up to {LARGEST}, {_SPELLING}",
)
BALANCE = Kind("DOUBLE", _NUMBER, f"abs({{value}}) <= {LARGEST}", f"a number up to {LARGEST}, {_SPELLING}")
FLAG = Kind(
    "BOOLEAN",
    f"coalesce({_NUMBER}, try_cast({{text}} AS BOOLEAN)::DOUBLE)",
    "{value} IN (0, 1)",
    "0, 1, true or false",
)

AUCTIONNET_STEPS = 48
AUCTIONNET_COLUMNS = (
    Column("advertiserNumber", "campaign_id", NUMBER_ID),
    Column("deliveryPeriodIndex", "period_id", NUMBER_ID),
    Column("timeStepIndex", "step", whole_number(0, AUCTIONNET_STEPS - 1)),
    Column("budget", "budget", AMOUNT),
    Column("CPAConstraint", "target_cpa", POSITIVE),
)
