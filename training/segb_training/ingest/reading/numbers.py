"""Numbers as people write them. `1,234` and `1.234` are read only where the file shows its decimal mark."""

import re
from collections.abc import Iterable

from segb_training.data.database import literal

OTHER_MARK = {".": ",", ",": "."}
SPACING = " '\u00a0\u202f\u2019"  # between thousands
CURRENCIES = "$€£¥₹"


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that a sample of number cells proves to be the decimal one."""
    texts = [cell.strip(SPACING + CURRENCIES) for cell in cells]
    for mark in OTHER_MARK:
        fraction = re.compile(rf"[-+]?[\d{OTHER_MARK[mark]}{SPACING}]*[{mark}]\d+([eE][-+]?\d+)?")
        if any(fraction.fullmatch(text) and not re.fullmatch(_either_way(mark), text) for text in texts):
            return mark
    return None


def number_sql(text: str, mark: str | None, delimiter: str) -> str:
    """SQL for the number in `text`, or null."""
    if mark == "." or (mark is None and delimiter == ","):
        # Without proof, a comma in a quoted cell is taken for nothing.
        plain, written_out = f"try_cast({text} AS DOUBLE)", _written_out(text, ".", grouping=bool(mark))
        # DuckDB works out every argument of a coalesce, which costs twenty times the cast.
        return f"CASE WHEN {plain} IS NOT NULL THEN {plain} ELSE {written_out} END"
    if mark == ",":
        plain = f"CASE WHEN NOT contains({text}, '.') THEN try_cast(replace({text}, ',', '.') AS DOUBLE) END"
        return f"CASE WHEN {plain} IS NOT NULL THEN {plain} ELSE {_written_out(text, ',', grouping=True)} END"
    unsure = f"regexp_full_match({_bare(text)}, {literal(_either_way('.,'))})"
    either = f"coalesce({_written_out(text, '.', grouping=False)}, {_written_out(text, ',', grouping=False)})"
    return f"CASE WHEN NOT {unsure} THEN {either} END"


def _either_way(marks: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}[{marks}]\d{{3}}"


def _bare(text: str) -> str:
    return f"trim({text}, {literal(SPACING + CURRENCIES)})"


def _written_out(text: str, mark: str, grouping: bool) -> str:
    between = f"[{SPACING}{OTHER_MARK[mark] * grouping}]"
    shape = rf"[-+]?(\d*|[1-9]\d{{0,2}}({between}\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?"
    digits = f"replace(regexp_replace({_bare(text)}, {literal(between)}, '', 'g'), ',', '.')"
    return (
        f"CASE WHEN regexp_full_match({_bare(text)}, {literal(shape)}) THEN try_cast({digits} AS DOUBLE) END"
    )
