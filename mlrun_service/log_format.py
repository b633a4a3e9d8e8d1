"""The service's own log, as text or as a JSON object on each line."""

import json
import logging
from datetime import UTC, datetime

_TEXT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure_logging(log_format: str, level: str) -> None:
    """A record's `extra={"fields": {...}}` become keys of its JSON object."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if log_format == "json" else logging.Formatter(_TEXT))
    number = logging.getLevelNamesMapping()[level.upper()]
    # Libraries say nothing below a warning: at lower levels they print statements and headers.
    logging.basicConfig(handlers=[handler], level=max(number, logging.WARNING))
    logging.getLogger("mlrun_service").setLevel(number)
    logging.captureWarnings(True)
