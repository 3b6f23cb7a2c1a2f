"""One text that a model is reading or writing. `generate` is the decode loop."""

from collections.abc import AsyncGenerator, Iterable

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import DraftRequest
from rwkv_web.checkpoint import Spec
from rwkv_web.errors import OptionError, RwkvError
from rwkv_web.models.stages import GIVEN
from rwkv_web.runtime.inputs import checked_embeddings, token_ids
from rwkv_web.runtime.jobs import Job, require_finite
from rwkv_web.runtime.scheduler import Scheduler
from rwkv_web.runtime.slots import Context, SlotPool
from rwkv_web.runtime.state import State
from rwkv_web.text.sampling import Sampler

MAX_RESULT_BYTES = 512 << 20


class Sequence:
    """A text in progress, with its state on the back end.

    Use it in `async with`, one call at a time. Calls on different sequences share steps.
    """

    def __init__(self, spec: Spec, scheduler: Scheduler, pool: SlotPool, context: Context) -> None:
        self._spec = spec
        self._scheduler = scheduler
        self._pool = pool
        self.context = context
        self._job: Job | None = None  # the call in progress

    async def __aenter__(self) -> "Sequence":
        await self._pool.add(self.context)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.abort(RwkvError("This sequence is closed."))  # its slot is another's from now on
        self._pool.remove(self.context)
        self._scheduler.stop_expecting(self.context)

    async def generate(
        self, prompt: list[int], sampler: Sampler, wanted: int
    ) -> AsyncGenerator[tuple[int, Floats]]:
        """Each next token and the logits that it came from, without end: `wanted` is only advice.

        Wherever the caller stops, the state has read every token but the last.
        """
        context = self.context
        unread = token_ids(prompt, self._spec.vocab)
        while True:
            self._check()
            if context.drafts:  # the back end drafted right, and has read that token already
                context.advance(1)
            else:
                draft_request = DraftRequest(sampler, wanted)
                await self._submit(
                    Job(context, unread, wants=frozenset({"logits"}), draft_request=draft_request)
                )
            draft = context.drafts.popleft()
            token = sampler.pick(require_finite(draft.logits), draft.summary)
            if token != draft.token:
                context.drafts.clear()
            yield token, draft.logits
            unread = np.array([token], np.uint32)
            wanted -= 1

    async def read(self, tokens: Iterable[int]) -> None:
        """Advance the state over `tokens`, with no logits."""
        ids = token_ids(tokens, self._spec.vocab)
        if len(ids) > 0:
            await self._submit(Job(self.context, ids))

    async def predict(self, tokens: Iterable[int]) -> Floats:
        """The logits after the last token."""
        logits: Floats = (await self.run(tokens))["logits"][0]
        return logits

    async def run(
        self,
        tokens: object = None,
        embeddings: object = None,
        wants: tuple[str, ...] = ("logits",),
        every_token: bool = False,
        chunk: int | None = None,
    ) -> dict[str, Floats]:
        """Read tokens or embeddings. Each of `wants` comes back as [1 or tokens, width]."""
        if embeddings is None:
            given = None
            ids = token_ids(tokens, self._spec.vocab)
        else:
            given = checked_embeddings(embeddings, self._spec)
            ids = np.full(len(given), GIVEN, np.uint32)
        if every_token:
            self._check_result_size(len(ids), wants)
        job = Job(self.context, ids, given, frozenset(wants), every_token, chunk)
        await self._submit(job)
        return {name: require_finite(values) for name, values in job.results.items()}

    def _check_result_size(self, tokens: int, wants: tuple[str, ...]) -> None:
        row_width = self._spec.outputs if "logits" in wants else self._spec.width
        limit = MAX_RESULT_BYTES // (4 * row_width)
        if tokens > limit:
            raise OptionError(
                f"Every row of {tokens:,} tokens is too much to return: this model's limit is "
                f"{limit:,}. Read the text in parts, passing the state along.",
                reason="too-long",
                size=tokens,
                limit=limit,
                unit="tokens",
            )

    async def state(self) -> State:
        """A copy of the state after all that has been read."""
        async with self._pool.lock:
            self._check()
            return await self._pool.state_of(self.context)

    def abort(self, failure: Exception) -> None:
        """Fail the call in progress, however much it has left to read, and every later one."""
        self.context.fail(failure)
        if self._job:
            self._job.fail(failure)

    def _check(self) -> None:
        if self.context.failure:
            raise self.context.failure
        if self._job:
            raise OptionError("This sequence is still reading. Await one call before the next.")

    async def _submit(self, job: Job) -> None:
        self._check()
        if not len(job.tokens):
            raise OptionError("There is nothing to read: give at least one token.")
        if self.context not in self._pool.open:
            raise OptionError("Use a sequence inside `async with`.")
        self._job = job
        self.context.drafts.clear()
        try:
            self._scheduler.submit(job)
            await job.done
        except BaseException:  # the state has read some unknown part of the input
            self.abort(RwkvError("This sequence's last call did not finish."))
            raise
        finally:
            self._job = None
