"""The text of one choice, built up as its tokens are sampled."""

from collections import deque
from collections.abc import AsyncIterator, Sequence

from rwkv_web.arrays import Floats
from rwkv_web.serving.generation.deltas import Delta, ResumePoint, TokenLogprob
from rwkv_web.serving.generation.stops import StopRules
from rwkv_web.text.sampling import LogProbabilities


class ChoiceText:
    """Turns tokens into deltas. Text that may be the start of a stop sequence is held back."""

    def __init__(
        self,
        index: int,
        token_bytes: Sequence[bytes],
        end_ids: frozenset[int],
        stop_rules: StopRules,
        top_logprobs: int | None,
    ) -> None:
        self.tokens: list[int] = []
        self.has_ended = False  # at an end token or a stop sequence
        self._index = index
        self._token_bytes = token_bytes
        self._end_ids = end_ids
        self._top_logprobs = top_logprobs
        self._stream = stop_rules.new_stream()
        self._byte_count = 0
        self._tokens_in_deltas = 0
        # Those of tokens whose text is still held back, each with the offset of its first byte.
        self._pending_logprobs: deque[tuple[int, TokenLogprob]] = deque()

    def resume(self, tokens: list[int], point: ResumePoint) -> None:
        """Go on after tokens whose deltas have been delivered, up to this point."""
        self.tokens = list(tokens)
        self._tokens_in_deltas = len(tokens)
        for token in tokens:
            data = self._token_bytes[token]
            self._stream.push(data)
            self._byte_count += len(data)
        self._pending_logprobs = deque(point.held_logprobs)

    def resume_point(self, random_words: int, closed_early: bool) -> ResumePoint:
        """The point after the latest delta. Call it once for each."""
        new_tokens = self.tokens[self._tokens_in_deltas :]
        self._tokens_in_deltas = len(self.tokens)
        return ResumePoint(new_tokens, list(self._pending_logprobs), random_words, closed_early)

    def add(self, token: int, logits: Floats) -> str:
        """Take the next token and the logits that it was drawn from. Returns the new text."""
        self.tokens.append(token)
        if token in self._end_ids:
            self.has_ended = True
            return ""
        data = self._token_bytes[token]
        if data and self._top_logprobs is not None:
            row = LogProbabilities(logits[: len(self._token_bytes)])
            logprob = TokenLogprob(token, row.of(token), row.top(self._top_logprobs))
            self._pending_logprobs.append((self._byte_count, logprob))
            self._byte_count += len(data)
        text = self._stream.push(data)
        self.has_ended = self._stream.stopped
        return text

    async def cut(self, later_tokens: AsyncIterator[tuple[int, Floats]]) -> str:
        """End the text at the token limit. Returns held text that proves not to start a stop.

        Only the tokens after the limit can prove that, so they are sampled but never shown.
        """
        self._stream.cut()
        text = ""
        while not self._stream.finished:
            token, _ = await anext(later_tokens)
            if token in self._end_ids:
                break
            text += self._stream.push(self._token_bytes[token])
        return text

    def delta(self, text: str, finish_reason: str | None = None) -> Delta:
        """The delta of this text. The last one also carries all that was still held back."""
        if finish_reason:
            text += self._stream.flush()
        logprobs = []
        pending = self._pending_logprobs
        while pending and pending[0][0] < self._stream.released:
            _, logprob = pending.popleft()
            logprobs.append(logprob)
        return Delta(self._index, text, logprobs, finish_reason)
