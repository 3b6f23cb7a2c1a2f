"""Several models in a memory budget: each loads on first use, and the least recently used goes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from rwkv_web.routes.http import HttpError
from rwkv_web.routes.models import ServedModel
from rwkv_web.runtime.shared_backend import disposed_error

WAIT_SECONDS = 60  # for the models that fill the budget to finish answering

Family = Mapping[str, ServedModel]  # a base model and those that adapt it, all on one engine


@dataclass(frozen=True, eq=False)
class PoolEntry:
    """A base model that can be loaded, with the LoRAs and states that are served on it."""

    name: str
    names: Mapping[str, str]  # as `ModelDirectory.names`
    nbytes: int  # what it counts for against the budget
    load: Callable[[], Awaitable[Family]]


class ModelPool:
    """A `ModelDirectory` whose loaded models take at most `budget` bytes.

    A model that is answering is never unloaded. `on_change` is told "loaded" or "unloaded", and
    the model's name.
    """

    def __init__(
        self,
        entries: Sequence[PoolEntry],
        budget: int,
        on_change: Callable[[str, str], object] = lambda change, name: None,
    ) -> None:
        self.names = {name: model for entry in entries for name, model in entry.names.items()}
        self._entry_of = {model: entry for entry in entries for model in entry.names.values()}
        self._budget = budget
        self._on_change = on_change
        # Those that are loaded or loading, the least recently used first.
        self._loads: dict[PoolEntry, asyncio.Task[Family]] = {}
        self._users = dict.fromkeys(entries, 0)
        self._may_have_room = asyncio.Event()
        self._is_closed = False

    def is_loaded(self, name: str) -> bool:
        load = self._loads.get(self._entry_of[name])
        return load is not None and load.done()

    @asynccontextmanager
    async def use(self, name: str) -> AsyncIterator[ServedModel]:
        entry = self._entry_of[name]
        load = await self._start_loading(entry)
        self._users[entry] += 1
        try:
            if not load.done():
                # Unlike `await`, this lets the load go on if its first client goes away.
                await asyncio.wait([load])
            if load.cancelled():
                raise disposed_error()
            yield load.result()[name]
        finally:
            self._users[entry] -= 1
            if entry in self._loads:
                self._loads[entry] = self._loads.pop(entry)  # it is now the most recently used
            self._may_have_room.set()

    async def load(self, name: str) -> None:
        """Load a model ahead of its first use."""
        async with self.use(name):
            pass

    async def close(self) -> None:
        """Unload every model. The replies under way end with an error."""
        self._is_closed = True
        self._may_have_room.set()
        loads = dict(self._loads)
        self._loads.clear()
        for load in loads.values():
            load.cancel()
        families = await asyncio.gather(*loads.values(), return_exceptions=True)
        for entry, family in zip(loads, families, strict=True):
            if not isinstance(family, BaseException):
                await family[entry.name].engine.dispose()

    async def _start_loading(self, entry: PoolEntry) -> asyncio.Task[Family]:
        """The entry's load, which is begun as soon as there is room for it."""
        deadline = asyncio.get_running_loop().time() + WAIT_SECONDS
        while entry not in self._loads:
            if self._is_closed:
                raise disposed_error()
            evicted = self._to_evict(entry)
            if evicted is None:
                await self._wait_for_room(entry, deadline)
                continue
            replaced = [self._loads.pop(each).result()[each.name] for each in evicted]
            self._loads[entry] = asyncio.create_task(self._load(entry, replaced))
            self._loads[entry].add_done_callback(self._after_load)
        return self._loads[entry]

    def _to_evict(self, entry: PoolEntry) -> list[PoolEntry] | None:
        """The idle models that must go to make room for `entry`. None if they are not enough."""
        excess = entry.nbytes + sum(each.nbytes for each in self._loads) - self._budget
        evicted = []
        for each, load in self._loads.items():
            if excess > 0 and load.done() and not self._users[each]:
                evicted.append(each)
                excess -= each.nbytes
        return evicted if excess <= 0 else None

    async def _wait_for_room(self, entry: PoolEntry, deadline: float) -> None:
        self._may_have_room.clear()
        try:
            async with asyncio.timeout_at(deadline):
                await self._may_have_room.wait()
        except TimeoutError:
            message = (
                f"There is no room to load {entry.name} while the other models are answering. "
                "Try again shortly, or give the server more --max-memory."
            )
            raise HttpError(503, "models_busy", message, {"retry-after": "5"}) from None

    async def _load(self, entry: PoolEntry, replaced: list[ServedModel]) -> Family:
        try:
            while replaced:  # emptied, so that nothing here keeps their memory during the load
                self._on_change("unloaded", replaced[-1].name)
                await replaced.pop().engine.dispose()
            family = await entry.load()
        except Exception:
            self._loads.pop(entry, None)  # the next request tries again
            raise
        self._on_change("loaded", entry.name)
        return family

    def _after_load(self, load: asyncio.Task[Family]) -> None:
        self._may_have_room.set()
        if not load.cancelled():
            load.exception()  # asyncio would log a failure that no client has waited for
