"""Structured logs for the services: one record a line, on standard error."""

import json
import logging
from datetime import UTC, datetime
from enum import StrEnum

_STANDARD_FIELDS = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}


class LogFormat(StrEnum):
    JSON = "json"
    TEXT = "text"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class _Formatter(logging.Formatter):
    def __init__(self, form: LogFormat) -> None:
        super().__init__()
        self._form = form

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        level, message = record.levelname.lower(), record.getMessage()
        if self._form is LogFormat.JSON:
            return json.dumps(
                {"time": time, "level": level, "logger": record.name, "message": message} | fields, default=str
            )
        # Escaped, so that a user's text cannot start a line of its own.
        pairs = [f"{key}={json.dumps(value, default=str)}" for key, value in fields.items()]
        return " ".join([time, f"{level:7}", message.encode("unicode_escape").decode(), *pairs])


def start_logging(form: LogFormat, level: LogLevel) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(form))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("moorage").setLevel(level.upper())
