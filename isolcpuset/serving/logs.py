"""The binder's log, as text or JSON. Every pod costs a line, so a line is kept cheap."""

import json
import logging
import time
from functools import lru_cache

from isolcpuset.command import printable

FIELDS = ("pod", "node", "reason")
_encode = json.JSONEncoder(separators=(",", ":")).encode


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = printable(record.getMessage())  # a pod's own text must not forge a line
        line = f"{_time(record)} {record.levelname} {message}"
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": _time(record), "level": record.levelname, "message": record.getMessage()}
        for name in FIELDS:
            if (value := record.__dict__.get(name)) is not None:
                entry[name] = str(value)
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return _encode(entry)


def start_logging(log_format: str, level: str) -> None:
    # The logging manual's switches for what no format here shows; the first walks the stack.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler])
    logging.captureWarnings(True)


def _time(record: logging.LogRecord) -> str:
    return f"{_second(int(record.created))}.{int(record.msecs):03}Z"


@lru_cache(maxsize=1)
def _second(epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch))
