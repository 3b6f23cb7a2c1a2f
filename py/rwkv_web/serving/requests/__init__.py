"""Reading and checking requests. Nothing here runs the model.

`parameters` states each simple option once. `compatibility` sorts the options of other servers.
"""

from rwkv_web.serving.requests.chat import read_chat, with_tools
from rwkv_web.serving.requests.defaults import Defaults, read_model_defaults
from rwkv_web.serving.requests.generation import read_stops
from rwkv_web.serving.requests.limits import (
    MAX_MESSAGES,
    MAX_STOP_CHARACTERS,
    MAX_STOPS,
    MAX_TOKENS,
    check_length,
)
from rwkv_web.serving.requests.messages import read_messages
from rwkv_web.serving.requests.parameters import CHAT_DEFAULTS, COMPLETION_DEFAULTS, PARAMETERS
from rwkv_web.serving.requests.tools import read_tools

__all__ = [
    "CHAT_DEFAULTS",
    "COMPLETION_DEFAULTS",
    "MAX_MESSAGES",
    "MAX_STOPS",
    "MAX_STOP_CHARACTERS",
    "MAX_TOKENS",
    "PARAMETERS",
    "Defaults",
    "check_length",
    "read_chat",
    "read_messages",
    "read_model_defaults",
    "read_stops",
    "read_tools",
    "with_tools",
]
