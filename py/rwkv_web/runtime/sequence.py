"""One text that a model is reading or writing."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Shortlist
from rwkv_web.errors import OptionError, RwkvError
from rwkv_web.runtime.inputs import embedding_rows, token_ids
from rwkv_web.runtime.requests import Request, check_results, given_tokens
from rwkv_web.runtime.state import State

if TYPE_CHECKING:
    from rwkv_web.runtime.runner import Runner

MAX_RESULT_BYTES = 512 << 20


class Sequence:
    """Use it in `async with`, one call at a time. Calls on different sequences share steps."""

    def __init__(self, runner: "Runner", state: State) -> None:
        self._runner = runner
        # The state is in a slot of the back end or, while the sequence has none, `parked` here.
        self.slot: int | None = None
        self.parked: State | None = state
        self.parked_logits: Floats | None = None
        self.shortlisted = False
        self.failure: Exception | None = None
        self._request: Request | None = None  # the call in progress

    async def __aenter__(self) -> "Sequence":
        self._runner.join(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.abort(RwkvError("This sequence is closed."))  # its slot is another's from now on
        self._runner.leave(self)

    @property
    def has_shortlist(self) -> bool:
        return self._runner.backend.has_shortlist

    async def read(self, tokens: Iterable[int]) -> None:
        if len(ids := token_ids(tokens, self._runner.spec.vocab)):
            await self._submit(Request(self, ids))

    async def predict(self, tokens: Iterable[int]) -> Floats:
        """The logits after the last token."""
        logits: Floats = (await self.run(tokens))["logits"][0]
        return logits

    async def hidden(self, tokens: Iterable[int]) -> Floats:
        return (await self.run(tokens, wants=("hidden",), every_row=True))["hidden"]

    async def run(
        self,
        tokens: object = None,
        embeddings: object = None,
        wants: tuple[str, ...] = ("logits",),
        every_row: bool = False,
        chunk: int | None = None,
    ) -> dict[str, Floats]:
        """Read tokens or embeddings. Each of `wants` comes back as [1 or tokens, width]."""
        spec = self._runner.spec
        rows = None if embeddings is None else embedding_rows(embeddings, spec)
        ids = token_ids(tokens, spec.vocab) if rows is None else given_tokens(len(rows))
        most = MAX_RESULT_BYTES // (4 * (spec.outputs if "logits" in wants else spec.width))
        if every_row and len(ids) > most:
            raise OptionError(
                f"Every row of {len(ids):,} tokens is too much to return: this model's limit is "
                f"{most:,}. Read the text in parts, passing the state along."
            )
        request = Request(self, ids, rows, frozenset(wants), every_row, chunk)
        await self._submit(request)
        return request.results

    async def shortlist(
        self, tokens: Iterable[int], count: int, extra: Iterable[int] | None = None
    ) -> Shortlist:
        """At least the `count` likeliest next tokens, and those in `extra`."""
        ids = token_ids(tokens, self._runner.spec.vocab)
        listed = np.array(sorted(set(() if extra is None else extra)), np.int32)
        request = Request(self, ids, wants=frozenset({"shortlists"}), listed=listed)
        await self._submit(request)
        found = request.shortlist
        if found and np.count_nonzero(found.logits > found.rest_max) >= count:
            return found
        logits = await self.last_logits()
        return Shortlist(np.arange(len(logits), dtype=np.int32), logits, -np.inf, 0.0)

    async def last_logits(self) -> Floats:
        """The whole row that the last shortlist came from."""
        async with self._runner.turn:
            self.check()
            if self.slot is None:
                assert self.parked_logits is not None, "no shortlist was made"
                return check_results(self.parked_logits.copy())
            return check_results(await self._runner.backend.kept_logits(self.slot))

    async def state(self) -> State:
        async with self._runner.turn:
            self.check()
            if self.slot is None:
                assert self.parked
                return self.parked
            return State(
                self._runner.spec.version, await self._runner.backend.read_state(self.slot)
            )

    def abort(self, failure: Exception) -> None:
        """Fail the call in progress, however much it has left to read, and every later one."""
        self.failure = self.failure or failure
        if self._request and not self._request.done.done():
            self._request.done.set_exception(failure)

    def check(self) -> None:
        if self.failure:
            raise self.failure
        if self._request:
            raise OptionError("This sequence is still reading. Await one call before the next.")

    async def _submit(self, request: Request) -> None:
        self.check()
        if not request.left:
            raise OptionError("There is nothing to read: give at least one token.")
        self._request, self.shortlisted = request, "shortlists" in request.wants
        try:
            self._runner.submit(request)
            await request.done
        except BaseException:  # the state has read some unknown part of the input
            self.failure = self.failure or RwkvError("This sequence's last call did not finish.")
            raise
        finally:
            self._request = None
