"""One step of generation: run the model, fetch as little as the sampler needs, pick a token."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from rwkv_web.runtime import Sequence
from rwkv_web.text.sampling import SORT_LIMIT, LogProbabilities, Sampler

if TYPE_CHECKING:
    from rwkv_web.text.constraint import Constraint

_MAX_EXTRA = 512  # ids that a back end can add to a shortlist
_MAX_PAUSE = 64


@dataclass(frozen=True)
class Pick:
    token: int
    logprob: float = 0.0
    alternatives: tuple[tuple[int, float], ...] = ()


class Picker:
    """Picks the tokens of one choice, from the first `size` of the model's `outputs` ids."""

    def __init__(
        self,
        sampler: Sampler,
        size: int,
        outputs: int,
        top_logprobs: int | None,
        constraint: Constraint | None,
    ) -> None:
        self._sampler = sampler
        self._size = size
        self._outputs = outputs
        self._top_logprobs = top_logprobs
        self._constraint = constraint
        self._may_shortlist = (
            sampler.settings.truncates
            and top_logprobs is None
            and constraint is None
            and outputs > SORT_LIMIT
        )
        self._misses = 0
        self._pause = 0

    async def next(self, sequence: Sequence, tokens: list[int]) -> Pick:
        pick = await self._pick(sequence, tokens)
        self._sampler.record(pick.token)
        return pick

    async def _pick(self, sequence: Sequence, tokens: list[int]) -> Pick:
        sampler = self._sampler
        if (extra := self._shortlist_extra(sequence)) is None:
            logits = await sequence.predict(tokens)
        else:
            # Any length may do, since the sampler proves for itself whether the list is enough.
            shortlist = await sequence.shortlist(tokens, 1, extra=extra)
            is_row = len(shortlist.ids) == self._outputs  # the runner could make no shorter list
            if not is_row and (token := sampler.draw_from_shortlist(*shortlist)) is not None:
                self._misses = 0
                return Pick(token)
            # A miss costs a second read-back, so a run of them puts the shortlist aside.
            self._pause = min(2**self._misses - 1, _MAX_PAUSE)
            self._misses += 1
            logits = shortlist.logits if is_row else await sequence.last_logits()

        logprobs = None if self._top_logprobs is None else LogProbabilities(logits[: self._size])
        sampler.adjust(logits)
        logits = logits[: self._size]
        token = self._constraint.draw(logits, sampler) if self._constraint else sampler.draw(logits)
        if logprobs is None:
            return Pick(token)
        return Pick(token, logprobs.of(token), tuple(logprobs.top(self._top_logprobs or 0)))

    def _shortlist_extra(self, sequence: Sequence) -> list[int] | None:
        """The ids to add to this step's shortlist, or None to fetch the whole row."""
        if not (self._may_shortlist and sequence.has_shortlist):
            return None
        if self._pause:
            self._pause -= 1
            return None
        extra = self._sampler.adjusted_ids
        self._may_shortlist = len(extra) <= _MAX_EXTRA
        return extra if self._may_shortlist else None
