"""The server's log: a JSON object on each line, or plain text on a terminal."""

import sys
from typing import Any

JSON = {
    "()": "pythonjsonlogger.json.JsonFormatter",
    "fmt": ["levelname", "name", "message", "process"],
    "rename_fields": {"levelname": "level", "name": "logger", "process": "pid"},
    "timestamp": "time",
}
TEXT = {"format": "%(levelname)-9s %(message)s"}


def log_config() -> dict[str, Any]:
    """For `logging.config.dictConfig`."""
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "filters": {"plain": {"()": f"{__name__}.{_WithoutColour.__name__}"}},
        "formatters": {"line": TEXT if sys.stderr.isatty() else JSON},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line", "filters": ["plain"]}},
        "root": {"level": "INFO", "handlers": ["stderr"]},
    }


class _WithoutColour:
    """Uvicorn attaches a second copy of some messages, with terminal escapes."""

    def filter(self, record: object) -> bool:
        vars(record).pop("color_message", None)
        return True
