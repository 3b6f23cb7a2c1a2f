"""OpenAI's HTTP routes, with no transport. `engine.fetch` and `rwkv-web serve --api` carry them."""

from rwkv_web.routes.http import (
    MAX_BODY_BYTES,
    HttpError,
    HttpReply,
    check_body_size,
    error_reply,
    json_reply,
)
from rwkv_web.routes.models import ModelDirectory, ServedModel
from rwkv_web.routes.pool import ModelPool, PoolEntry
from rwkv_web.routes.router import Routes

__all__ = [
    "MAX_BODY_BYTES",
    "HttpError",
    "HttpReply",
    "ModelDirectory",
    "ModelPool",
    "PoolEntry",
    "Routes",
    "ServedModel",
    "check_body_size",
    "error_reply",
    "json_reply",
]
