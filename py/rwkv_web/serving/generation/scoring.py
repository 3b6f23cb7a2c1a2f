"""The log probabilities of a prompt's own tokens, which `echo` with `logprobs` asks for."""

import math

from rwkv_web.runtime import Sequence
from rwkv_web.serving.generation.deltas import TokenLogprob
from rwkv_web.text.sampling import LogProbabilities

MAX_LOGITS_BYTES = 16 << 20  # in memory at a time
_BYTES_PER_LOGIT = 4
_MAX_ROWS = 256  # that are scored with no pause for other requests


async def score_prompt(
    sequence: Sequence, tokens: list[int], alternatives: int, outputs: int, vocabulary_size: int
) -> list[TokenLogprob]:
    """Each token's log probability. The sequence is left having read all but the last token.

    The model has `outputs` logits, of which those past `vocabulary_size` are padding.
    """
    rows_at_once = min(max(1, MAX_LOGITS_BYTES // (_BYTES_PER_LOGIT * outputs)), _MAX_ROWS)
    inputs, targets = tokens[:-1], tokens[1:]
    scores = [TokenLogprob(tokens[0], math.nan, [])]
    for start in range(0, len(inputs), rows_at_once):
        part = slice(start, start + rows_at_once)
        results = await sequence.run(inputs[part], every_token=True)
        for token, logits in zip(targets[part], results["logits"], strict=True):
            row = LogProbabilities(logits[: max(vocabulary_size, token + 1)])
            scores.append(TokenLogprob(token, row.of(token), row.top(alternatives)))
    return scores
