"""The operator's log, as text or as one JSON object a line."""

import asyncio
import logging
from typing import Any

import orjson

from fleetqueue.api.times import format_time
from fleetqueue.kube import log_fields


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().encode(errors="replace").decode()
        line = {
            "time": format_time(record.created, micro=True),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
        }
        line |= log_fields.of(record)
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return orjson.dumps(line).decode()


def report_unhandled(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    error = context.get("exception")
    # When a peer resets a TLS handshake, uvloop reports it here as well as to the caller.
    reset = "future" in context and isinstance(error, ConnectionResetError)
    # It also tries to write to a TLS connection that was closed as its handshake ended.
    abandoned = "transport" in context and str(error).endswith("the handler is closed")
    if not (reset or abandoned):
        loop.default_exception_handler(context)


def set_up(log_format: str) -> None:
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(JsonFormatter() if log_format == "JSON" else text)
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    # Kopf reports every handler call, and every refusal by a webhook as an error of its own.
    logging.getLogger("kopf").setLevel(logging.WARNING)
    logging.getLogger("kopf.objects").setLevel(logging.CRITICAL)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    logging.getLogger("kubernetes_asyncio.config").setLevel(logging.ERROR)  # we say it ourselves
