"""Dates and timestamps as people write them, and their place in a period."""

from itertools import product

from segb.errors import SegbError
from segb_training.data.database import Connection, first_row, literal
from segb_training.ingest.reading.layout import Layout

DEFAULT_STEPS = 48
FIRST_DAY, LAST_DAY = "1990-01-01", "2099-12-31"
# Its first two numbers are day and month, or month and day.
UNORDERED_DATE = r"^\s*(\d{1,2})[/-](\d{1,2})[/-]\d{2}"
_ZONE = r"Z|UTC|[+-]\d\d(:?\d\d)?"
_ISO = rf"\d{{4}}[-/]\d\d?[-/]\d\d?([T ]\d\d?:\d\d(:\d\d(\.\d+)?)? ?({_ZONE})?)?"
_MIDNIGHT = rf"[T ]0?0:00(:00(\.0+)?)? ?({_ZONE})?$"
_DATES = (
    *("%d.%m.%y", "%d.%m.%Y", "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
)
_ORDERED_DATES = {
    "day-first": ("%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y"),
    "month-first": ("%m/%d/%y", "%m/%d/%Y", "%m.%d.%y", "%m.%d.%Y", "%m-%d-%y", "%m-%d-%Y"),
}
_CLOCKS = (
    " %H:%M:%S",
    " %H:%M",
    " %H:%M:%S.%f",
    " %I:%M:%S %p",
    " %I:%M %p",
    ", %I:%M:%S %p",
    ", %H:%M:%S",
    "",
)


def moment_sql(text: str, date_order: str | None, time_format: str | None) -> str:
    """SQL for the instant in `text`, or null. Text without an offset is in the connection's time zone."""
    text = f"trim({text})"
    if time_format:
        return f"try_strptime({text}, {literal(time_format)})::TIMESTAMPTZ"
    number = f"try_cast({text} AS DOUBLE)"
    # Unix time in seconds, or in thousandths, millionths or billionths of them, which its size tells.
    seconds = f"{number} / pow(1000, floor((log10({number}) - 8.8) / 3))"
    with_seconds = rf"regexp_replace({text}, '([T ]\d\d?:\d\d) ?({_ZONE})$', '\1:00\2')"
    return f"""CASE
        WHEN regexp_full_match({text}, '{_ISO}')
            THEN try_cast({with_seconds} AS TIMESTAMPTZ)
        WHEN regexp_full_match({text}, '20\\d{{12}}(\\d{{3}})?')
            THEN try_strptime({text}, ['%Y%m%d%H%M%S', '%Y%m%d%H%M%S%g'])::TIMESTAMPTZ
        WHEN regexp_full_match({text}, '[1-9]\\d{{8,18}}(\\.\\d+)?') THEN to_timestamp({seconds})
        ELSE try_strptime({text}, {_formats(date_order, _CLOCKS)})::TIMESTAMPTZ END"""


def date_sql(text: str, date_order: str | None) -> str:
    """SQL for the date in `text`, in ISO form, or null if it is no date."""
    day = f"try_strptime(regexp_replace(trim({text}), '{_MIDNIGHT}', ''), {_formats(date_order, ('',))})"
    return f"""CASE WHEN regexp_matches({text}, '[-/. ].+[-/. ]')
        AND {day} BETWEEN '{FIRST_DAY}' AND '{LAST_DAY}' THEN strftime({day}, '%Y-%m-%d') END"""


def add_days(connection: Connection, layout: Layout) -> None:
    """The table `days`: when each of the zone's days starts, how long it is, and its steps."""
    zone = _known_zone(connection, layout.time_zone or "UTC")
    connection.execute(
        f"SET TimeZone = {_known_zone(connection, layout.clock_zone or layout.time_zone or 'UTC')}"
    )
    if layout.step_minutes:
        steps, step_seconds = "ceil(seconds / step_seconds)", str(60 * layout.step_minutes)
    else:
        steps = str(layout.steps or DEFAULT_STEPS)
        step_seconds = f"seconds / {steps}"
    connection.execute(f"""
        CREATE MACRO day_of(moment) AS timezone({zone}, moment)::DATE;

        CREATE TABLE days AS
        SELECT midnight::DATE AS day, strftime(midnight, '%Y-%m-%d') AS day_id,
            epoch(timezone({zone}, midnight)) AS start,
            epoch(timezone({zone}, midnight + INTERVAL 1 DAY)) - start AS seconds,
            ({step_seconds})::DOUBLE AS step_seconds, ({steps})::BIGINT AS day_steps
        FROM generate_series(TIMESTAMP '{FIRST_DAY}', TIMESTAMP '{LAST_DAY}', INTERVAL 1 DAY)
            AS days(midnight)
    """)


STEP_OF_MOMENT = "least(greatest(floor((epoch(timestamp) - start) / step_seconds + 1e-9), 0), day_steps - 1)"


def twice_on_the_clock_sql(text: str) -> str:
    """Whether a timestamp lies in the hour that the clocks repeat, with no offset to say which time."""
    return f"""CASE WHEN seconds > 86400
        THEN NOT regexp_matches({text}, ':.*({_ZONE})\\s*$|^\\s*1[\\d.]+\\s*$')
        AND to_timestamp(epoch(timestamp) - 3600)::TIMESTAMP = timestamp::TIMESTAMP ELSE false END"""


def _known_zone(connection: Connection, name: str) -> str:
    query = f"SELECT name FROM pg_timezone_names() WHERE lower(name) = lower({literal(name)})"
    found = first_row(connection, f"{query} AND (contains(name, '/') OR name = 'UTC')")
    if not found:
        raise SegbError(f"{name!r} is not a time zone. Name one such as Europe/Berlin or UTC.")
    return literal(found["name"])


def _formats(date_order: str | None, clocks: tuple[str, ...]) -> str:
    dates = (*_ORDERED_DATES.get(date_order or "", ()), *_DATES)
    return "[" + ", ".join(literal(date + clock) for date, clock in product(dates, clocks)) + "]"
