"""The Python side of the JavaScript client's worker. It runs in Pyodide only.

`web/client/protocol.ts` lists the messages. To offer another call, add it to `methods.py` and to
the client.
"""

from collections.abc import Callable

from rwkv_web.bridge.methods import METHODS, SESSION_METHODS
from rwkv_web.bridge.sessions import SessionEngine
from rwkv_web.bridge.transport import Bridge


def connect(post: Callable[..., None]) -> Bridge:
    """The bridge to the page that started the worker. `post` sends it a reply."""
    return Bridge(post, METHODS)


def connect_session(main: Bridge, post: Callable[..., None]) -> Bridge:
    """The bridge to one of the tabs that share the model which `main` has loaded."""
    assert main.engine is not None
    return Bridge(post, SESSION_METHODS, SessionEngine(main.engine))
