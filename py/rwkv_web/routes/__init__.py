"""OpenAI's HTTP routes, with no transport. `engine.fetch` and `rwkv-web serve --api` carry them."""

from rwkv_web.routes.http import MAX_BODY_BYTES, HttpError, HttpReply, check_body_size, error_reply
from rwkv_web.routes.router import Routes, ServedModel

__all__ = [
    "MAX_BODY_BYTES",
    "HttpError",
    "HttpReply",
    "Routes",
    "ServedModel",
    "check_body_size",
    "error_reply",
]
