"""Secrets come from a variable or from a file, never from a flag, which `ps` would show."""

import os
from pathlib import Path

from segb.errors import SegbError


def read_secret(variable: str) -> str | None:
    """The variable's value, or else the content of the file that `VARIABLE_FILE` names."""
    if value := os.environ.get(variable, "").strip():
        return value
    if not (path := os.environ.get(f"{variable}_FILE")):
        return None
    # No message quotes the path, in case the secret itself was put there.
    try:
        value = Path(path).read_text("utf-8-sig").strip()
    except OSError as error:
        raise SegbError(f"Cannot read the file in {variable}_FILE: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SegbError(f"The file in {variable}_FILE is not UTF-8 text.") from None
    if not value:
        raise SegbError(f"The file in {variable}_FILE is empty.")
    return value
