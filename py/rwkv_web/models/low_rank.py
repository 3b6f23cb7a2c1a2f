"""LoRA beside a frozen matrix: x Wᵀ + (x downᵀ) upᵀ, with W left packed as it is.

This is a rewrite of the graph into ordinary products, so every back end runs it with the kernels
that it has. Training uses it for the factors that it learns, and inference for a file's.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rwkv_web.checkpoint.edits import Blend, LowRank
from rwkv_web.formats.dtypes import F16, F32, DType
from rwkv_web.formats.tensor import Tensor
from rwkv_web.models.graph import Stage, Value, pointwise, product
from rwkv_web.models.mixer import Point
from rwkv_web.models.model import Model, Part
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import Recipe, Weights


class Term(NamedTuple):
    """The two factors of one low-rank term. Its scale is part of `up`."""

    down: Matrix  # [rank, W's columns]
    up: Matrix  # [W's rows, rank]
    mask: Value | None = None  # [tokens, rank]: which parts of the rank apply to each token


Terms = Mapping[Matrix, Sequence[Term]]


def unmerged(model: Model, weights: Weights) -> tuple[Model, Weights]:
    """The same maths, with no low-rank edit merged into a matrix that its file holds packed.

    Merging would unpack such a matrix, to several times its size. Other edits are still merged.
    """
    unedited = replace(weights, edits={})
    beside = {}
    for matrix, edits in separable_edits(model, weights).items():
        recipe = unedited.recipe(matrix)
        if recipe.verbatim and recipe.dtype.block > 1:
            beside[matrix] = edits
    if not beside:
        return model, weights
    return with_edits_beside(model, weights, beside)


def separable_edits(model: Model, weights: Weights) -> dict[Matrix, list[LowRank]]:
    """The edits that can run beside their matrices.

    Those of an embedding or a vector cannot, nor those of a matrix that is also blended.
    """
    separable = {}
    for stage in model.stages:
        if stage.kind is not product or stage.operands["matrix"].name not in weights.edits:
            continue
        matrix = stage.operands["matrix"]
        edits = weights.recipe(matrix).edits
        low_ranks = [edit for edit in edits if isinstance(edit, LowRank)]
        if len(low_ranks) == len(edits):
            separable[matrix] = low_ranks
    return separable


def with_edits_beside(
    model: Model, weights: Weights, beside: Mapping[Matrix, Sequence[LowRank]]
) -> tuple[Model, Weights]:
    """The model with these edits as terms, and the weights with their factors in their place."""
    terms: dict[Matrix, list[Term]] = {}
    factors: dict[Matrix, Recipe] = {}
    for matrix, edits in beside.items():
        dtype = F32 if weights.recipe(matrix).base.dtype == F32 else F16  # as a merged matrix's
        terms[matrix] = []
        for number, edit in enumerate(edits):
            name = f"{matrix.name}.{matrix.first_row}.lora{number}"
            down = _factor(f"{name}.down", edit.down, 1.0, dtype)
            up = _factor(f"{name}.up", edit.up, edit.scale, dtype)
            terms[matrix].append(Term(down.matrix, up.matrix))
            factors |= {down.matrix: down, up.matrix: up}

    moved = {matrix.name for matrix in terms}
    merged = {name: edits for name, edits in weights.edits.items() if name not in moved}
    return with_terms(model, terms), replace(weights, edits=merged, factors=factors)


def _factor(name: str, tensor: Tensor, scale: float, dtype: DType) -> Recipe:
    # As an edit, the tensor and its scale are part of the recipe's identity. A back end therefore
    # never mistakes one adapter's factor for another's of the same shape.
    scaled = Blend(tensor, keep=0, scale=scale)
    rows, columns = tensor.shape
    return Recipe(Matrix(name, rows, columns), dtype, (scaled,), tensor)


def with_terms(model: Model, terms: Terms, split_epilogues: bool = False) -> Model:
    """A copy of the model in which each product adds the terms of its matrix.

    `split_epilogues` also takes the activation and the gate out of every other product, into a
    stage of their own. A backward pass needs that, because their derivatives read their inputs.
    """
    rewriter = _Rewriter(terms, split_epilogues)
    body, final, head = (rewriter.rewrite(part) for part in (model.body, model.final, model.head))
    copies = rewriter.copies
    return Model(
        spec=model.spec,
        body=body,
        final=final,
        head=head,
        lookups=model.lookups,
        embedding=copies[model.embedding],
        hidden=copies[model.hidden],
        logits=copies[model.logits],
    )


class _Rewriter:
    """Copies a graph part by part, and adds the low-rank terms to the adapted products."""

    def __init__(self, terms: Terms, split_epilogues: bool) -> None:
        self._terms = terms
        self._split_epilogues = split_epilogues
        self.copies: dict[Value, Value] = {}  # by the original

    def rewrite(self, part: Part) -> Part:
        rewritten: Part = []
        for each in _with_products_in_waves(part):
            if isinstance(each, Point):
                rewritten.append(replace(each, reads=self._renamed(each.reads)))
            elif isinstance(each, Stage):
                rewritten.append(self._copy(each))
            else:
                rewritten += self._rewrite_wave(each)
        return rewritten

    def _renamed(self, reads: Mapping[str, Value]) -> dict[str, Value]:
        return {role: self.copies.get(value, value) for role, value in reads.items()}

    def _copy(self, stage: Stage) -> Stage:
        widths = {role: value.width for role, value in stage.writes.items()}
        copy = Stage(stage.kind, stage.operands | self._renamed(stage.reads), widths)
        self.copies |= {stage.writes[role]: value for role, value in copy.writes.items()}
        return copy

    def _rewrite_wave(self, wave: list[Stage]) -> list[Stage]:
        """Copy a wave of products, adding the stages of their low-rank terms.

        Like stages stand together in the result, so that a GPU runs them in one dispatch.
        """
        downs: list[Stage] = []
        ups: list[Stage] = []
        products: list[Stage] = []
        epilogues: list[Stage] = []
        for stage in wave:
            terms = self._terms.get(stage.operands["matrix"], ())
            if not terms and not self._split_epilogues:
                products.append(self._copy(stage))
                continue
            epilogue: dict[str, Any] = stage.operands | self._renamed(stage.reads)
            matrix, x, bias = epilogue.pop("matrix"), epilogue.pop("x"), epilogue.pop("bias", None)
            # With no activation or gate in between, the residual can start the sum of the terms.
            total = epilogue.pop("add") if epilogue.keys() == {"add"} else None
            for term in terms:
                reduced = product(term.down, x, gate=term.mask)
                total = product(term.up, reduced, add=total)
                downs.append(reduced.stage)
                ups.append(total.stage)
            out = product(matrix, x, bias, add=total)
            products.append(out.stage)
            if epilogue:
                out = pointwise(out, **epilogue)
                epilogues.append(out.stage)
            self.copies[stage.writes["out"]] = out
        return downs + ups + products + epilogues


def _with_products_in_waves(part: Part) -> Iterator[Stage | Point | list[Stage]]:
    """The part, with its products in waves: lists of neighbours of which none reads another."""
    wave: list[Stage] = []
    for each in part:
        is_product = isinstance(each, Stage) and each.kind is product
        if wave and (not is_product or any(value.stage in wave for value in each.reads.values())):
            yield wave
            wave = []
        if isinstance(each, Stage) and is_product:
            wave.append(each)
        else:
            yield each
    if wave:
        yield wave
