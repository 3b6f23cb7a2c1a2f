"""A back end with the lock that its users share."""

import asyncio

from rwkv_web.backends.base import Backend
from rwkv_web.cooperative import LoopLock
from rwkv_web.errors import RwkvError


class DisposedError(RwkvError):
    """The engine was disposed of."""

    code = "disposed"


class SharedBackend:
    """A back end that outlives each change of its model. It takes one call at a time."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.disposed = False
        self.largest_batch = 0  # the most sequences that have shared a step
        self._lock = LoopLock()

    def count_batch(self, sequences: int) -> None:
        self.largest_batch = max(self.largest_batch, sequences)

    @property
    def lock(self) -> asyncio.Lock:
        """Hold this to call the back end."""
        return self._lock.get()

    async def dispose(self) -> None:
        """Free the back end, once the call in progress has ended."""
        self.disposed = True
        async with self.lock:
            self.backend.dispose()


def disposed_error() -> DisposedError:
    return DisposedError("This engine was disposed of. Load the model again.")
