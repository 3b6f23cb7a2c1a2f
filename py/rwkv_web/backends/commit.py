"""The last moment at which a change to a loaded model can be called off.

A change prepares all that can fail, awaits `before_commit`, and then takes effect with no further
await. A cancelled change has therefore changed nothing.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar

# The worker asks its page here, since an abort may still be on its way from there.
CONSENT: ContextVar[Callable[[], Awaitable[None]]] = ContextVar(
    "consent", default=lambda: asyncio.sleep(0)
)


async def before_commit() -> None:
    await CONSENT.get()()
