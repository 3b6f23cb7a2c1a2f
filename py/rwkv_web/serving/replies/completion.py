"""The reply to a completion request."""

from rwkv_web.serving.generation import Delta, Generation
from rwkv_web.serving.replies.base import Json, Reply


class CompletionReply(Reply):
    """OpenAI's `text_completion`."""

    id_prefix = "cmpl-"
    whole_object = "text_completion"
    chunk_object = "text_completion"

    def _body(self, delta: Delta) -> Json | None:
        return {"text": delta.text} if delta.text else None

    def _empty_body(self) -> Json:
        return {"text": ""}

    def _join_bodies(self, choices: list[Json]) -> Json:
        return {"text": "".join(choice["text"] for choice in choices)}


class LegacyLogprobsReply(CompletionReply):
    """A completion whose `logprobs` is a count, and so comes in OpenAI's older, parallel lists."""

    def __init__(self, generation: Generation, model_name: str, warnings: list[str]) -> None:
        super().__init__(generation, model_name, warnings)
        self._characters_so_far = [0] * generation.choice_count

    def _logprobs(self, delta: Delta) -> Json:
        entries = super()._logprobs(delta)["content"]
        offsets = []
        for entry in entries:
            offsets.append(self._characters_so_far[delta.choice])
            self._characters_so_far[delta.choice] += _count_characters(entry["bytes"])
        return {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [_alternatives_by_token(entry) for entry in entries],
            "text_offset": offsets,
        }


def _count_characters(data: list[int]) -> int:
    """How many characters start in these bytes. UTF-8 continues one with the bits 10xxxxxx."""
    return sum(1 for byte in data if byte >> 6 != 0b10)


def _alternatives_by_token(entry: Json) -> dict[str, float] | None:
    if entry["logprob"] is None:  # a prompt's first token
        return None
    return {other["token"]: other["logprob"] for other in entry["top_logprobs"]}
