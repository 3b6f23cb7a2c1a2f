"""What a server adds to the requests that it passes on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rwkv_web.serving.cache import PinnedStates


@dataclass(frozen=True)
class RequestContext:
    """The settings under which a request is answered. The defaults are those of a direct call."""

    # Whether an unknown option is only named in the reply's warnings, and not refused.
    ignore_unknown: bool = False
    model_name: str | None = None  # for the reply, in place of the loaded model's
    defaults: Mapping[str, Any] = field(default_factory=dict)  # in place of the model's
    system: str | None = None  # the system prompt of a chat that has none
    pinned: PinnedStates | None = None  # a chat's own states, which the request uses and updates
