"""What serving needs of the runtime."""

from collections.abc import Sequence as Items
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from rwkv_web.arrays import Floats
from rwkv_web.text.sampling import Ids


class State(Protocol):
    @property
    def nbytes(self) -> int: ...

    def to_bytes(self) -> bytes: ...


class Sequence(Protocol):
    @property
    def has_shortlist(self) -> bool: ...

    async def read(self, tokens: Items[int]) -> None: ...

    async def predict(self, tokens: Items[int]) -> Floats: ...

    async def shortlist(
        self, tokens: Items[int], count: int, extra: Items[int]
    ) -> tuple[Ids, Floats, float, float]: ...

    async def last_logits(self) -> Floats: ...

    async def hidden(self, tokens: Items[int]) -> Floats: ...

    async def state(self) -> State: ...


class Runner(Protocol):
    @property
    def spec(self) -> Any: ...

    @property
    def fingerprint(self) -> str: ...

    def sequence(self, state: Any = None) -> AbstractAsyncContextManager[Sequence]: ...
