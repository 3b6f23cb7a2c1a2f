"""The token masks of the last few grammars, which are slow to build and often used again."""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING, NamedTuple

from rwkv_web.cooperative import Pausable
from rwkv_web.serving.requests.constraints import OutputConstraints
from rwkv_web.text.tokenizers import Tokenizer

if TYPE_CHECKING:
    from rwkv_web.text.grammar.masks import Masks

_CAPACITY = 4


class CompiledGrammar(NamedTuple):
    """A grammar's masks, and the warnings about its schemas."""

    masks: Masks | None  # None for a reply that needs no grammar
    warnings: list[str]


class MaskCache:
    """A least-recently-used cache of compiled grammars, for one vocabulary."""

    def __init__(self) -> None:
        self._grammars: OrderedDict[OutputConstraints, CompiledGrammar] = OrderedDict()

    def get(
        self, constraints: OutputConstraints, tokenizer: Tokenizer, outputs: int
    ) -> Pausable[CompiledGrammar]:
        """The grammar of these constraints, for a model that predicts `outputs` ids."""
        if not constraints.needs_grammar:
            return CompiledGrammar(None, [])
        if constraints not in self._grammars:
            self._grammars[constraints] = yield from _compile(constraints, tokenizer, outputs)
        self._grammars.move_to_end(constraints)
        if len(self._grammars) > _CAPACITY:
            self._grammars.popitem(last=False)
        return self._grammars[constraints]


def _compile(
    constraints: OutputConstraints, tokenizer: Tokenizer, outputs: int
) -> Pausable[CompiledGrammar]:
    # The grammar engine is slow to import in a browser, and a plain chat never needs it.
    from rwkv_web.serving.generation.grammars import compile_grammar
    from rwkv_web.text.grammar.masks import Masks

    start, warnings = yield from compile_grammar(constraints)
    masks = Masks(start, tokenizer.token_bytes[:outputs], tokenizer.end_ids)
    return CompiledGrammar(masks, warnings)
