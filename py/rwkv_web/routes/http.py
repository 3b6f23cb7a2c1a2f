"""The bodies of HTTP requests and replies: JSON, server-sent events, and OpenAI's errors."""

import json
import logging
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rwkv_web.cooperative import Pausable
from rwkv_web.errors import OptionError, RwkvError
from rwkv_web.safe_json import parse_json
from rwkv_web.serving.replies import ReplyStream

MAX_BODY_BYTES = 16 << 20  # the longest text that a request may hold, with every character escaped

_JSON_HEADERS = {"content-type": "application/json"}
_EVENT_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache"}
_UNAVAILABLE_CODES = ("no-model", "disposed", "device-lost", "out-of-memory")

Json = dict[str, Any]


@dataclass(frozen=True)
class HttpReply:
    """A response, for any transport to send."""

    status: int
    body: str | AsyncGenerator[str]  # whole, or as server-sent events
    headers: dict[str, str]
    # What a log may say of it: the model and an error's code, but none of the request's text.
    facts: dict[str, str] = field(default_factory=dict)


class NamedEvents(ReplyStream):
    """A stream whose events are each named by their `type`. It reports its own end or failure."""


class HttpError(RwkvError):
    """A refusal that has its own HTTP status, and OpenAI's `code` for it."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        headers: Mapping[str, str] | None = None,
        **details: Any,
    ) -> None:
        super().__init__(message, **details)
        self.status = status
        self.code = code
        self.headers = dict(headers or {})


def check_body_size(size: int) -> None:
    """Refuse a body of this many bytes, received or announced, if that is over the limit."""
    if size > MAX_BODY_BYTES:
        raise HttpError(
            413,
            "request_too_large",
            f"The request is over the limit of {MAX_BODY_BYTES >> 20} MiB. Send less at a time.",
            reason="too-long",
            size=size,
            limit=MAX_BODY_BYTES,
            unit="bytes",
        )


def parse_body(body: bytes) -> Json:
    """The JSON object that a request's body holds."""
    check_body_size(len(body))
    try:
        request = parse_json(body)
    except ValueError as error:
        raise OptionError(f"The request is not valid JSON: {error}.") from None
    if not isinstance(request, dict):
        raise OptionError("The request must be a JSON object.")
    return request


def success_reply(result: Json | ReplyStream) -> Pausable[HttpReply]:
    """The reply for a model's result. Writing a large one, such as embeddings, takes seconds."""
    if isinstance(result, NamedEvents):
        return HttpReply(200, _named_events(result), dict(_EVENT_HEADERS))
    if isinstance(result, ReplyStream):
        return HttpReply(200, _events(result), dict(_EVENT_HEADERS))
    members = []
    for key, value in result.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            items = []
            for item in value:
                items.append(_to_json(item))
                yield
            text = f"[{', '.join(items)}]"
        else:
            text = _to_json(value)
        members.append(f"{_to_json(key)}: {text}")
    return HttpReply(200, "{" + ", ".join(members) + "}", dict(_JSON_HEADERS))


def json_reply(result: Json) -> HttpReply:
    """The reply for a small result."""
    return HttpReply(200, _to_json(result), dict(_JSON_HEADERS))


def _to_json(value: object) -> str:
    return json.dumps(value, allow_nan=False)


def error_reply(failure: Exception) -> HttpReply:
    """A failure in OpenAI's shape. The text of an unexpected one goes to the log alone."""
    if not isinstance(failure, RwkvError):
        logging.getLogger("rwkv_web").error("A request failed.", exc_info=failure)
        message = f"rwkv-web failed unexpectedly ({type(failure).__name__}). Its log has the rest."
        failure = HttpError(500, "internal", message)
    status = _status_of(failure)
    error = {
        "message": str(failure),
        "type": "server_error" if status >= 500 else "invalid_request_error",
        "param": failure.details.get("option"),
        "code": failure.code,
    }
    extra_headers = failure.headers if isinstance(failure, HttpError) else {}
    facts = {"error": failure.code}
    if error["param"] is not None:
        facts["param"] = str(error["param"])
    return HttpReply(status, json.dumps({"error": error}), _JSON_HEADERS | extra_headers, facts)


def _status_of(failure: RwkvError) -> int:
    if isinstance(failure, HttpError):
        return failure.status
    if isinstance(failure, OptionError):
        return 400
    if failure.code in _UNAVAILABLE_CODES:
        return 503
    return 500


async def _events(chunks: ReplyStream) -> AsyncGenerator[str]:
    """A stream as server-sent events. The status has been sent, so a failure is an event too."""
    try:
        async with chunks:
            async for chunk in chunks:
                yield f"data: {json.dumps(chunk, allow_nan=False)}\n\n"
    except Exception as failure:
        yield f"data: {error_reply(failure).body}\n\n"
    else:
        yield "data: [DONE]\n\n"


async def _named_events(events: NamedEvents) -> AsyncGenerator[str]:
    async with events:
        async for event in events:
            yield f"event: {event['type']}\ndata: {_to_json(event)}\n\n"
