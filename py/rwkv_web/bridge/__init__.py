"""The Python side of the JavaScript client's worker. It runs in Pyodide only.

`web/client/protocol.ts` lists the messages. To offer another call, add it to `methods.py` and to
the client.
"""

from collections.abc import Callable
from typing import Any

from rwkv_web.bridge.methods import METHODS
from rwkv_web.bridge.transport import Bridge


def connect(post: Callable[..., None]) -> Callable[[Any], None]:
    """Take the worker's function for replies, and return the one that it calls with requests."""
    return Bridge(post, METHODS).receive
