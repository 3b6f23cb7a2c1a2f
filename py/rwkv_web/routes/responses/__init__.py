"""OpenAI's Responses API, as a translation to and from a chat.

    request → `options`, `tools`, `items` → the chat service → `output` → events

`handler` runs that, and `store` keeps conversations for `previous_response_id`.
"""

from rwkv_web.routes.responses.handler import create_response
from rwkv_web.routes.responses.store import ResponseStore, store_of

__all__ = ["ResponseStore", "create_response", "store_of"]
