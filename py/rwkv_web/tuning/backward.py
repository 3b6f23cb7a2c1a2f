"""Reverse-mode differentiation: from a model's stages to those of its loss and backward pass."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from rwkv_web.arrays import Floats
from rwkv_web.models.graph import Stage, Value, mix, pointwise, product, stage
from rwkv_web.models.low_rank import Term, with_terms
from rwkv_web.models.model import Model, Part
from rwkv_web.models.parameters import Matrix, Memory
from rwkv_web.models.plan import Plan
from rwkv_web.runtime.lora_stack import Factors
from rwkv_web.tuning.derivatives import DERIVATIVES, SLOPES, cross_entropy

Pairs = Mapping[Matrix, tuple[Matrix, Matrix]]  # by W, (down, up): W becomes W + up · down


@stage(kernels=())
def from_host() -> None:
    """The source of values that come with each step."""


def plan_of(
    model: Model,
    states: Collection[Memory] = (),
    pairs: Pairs | None = None,
    lora: Factors | None = None,
) -> Plan:
    """The model's loss and, if anything is trained, the gradients of `states` and of `pairs`.

    `lora` is a request's, which counts as a part of the model.
    """
    terms = {matrix: [Term(*pair)] for matrix, pair in (pairs or {}).items()}
    factors = tuple(factor for (term,) in terms.values() for factor in (term.down, term.up))
    trained: set[Memory | Matrix] = {*states, *factors}
    frozen: dict[Matrix, Floats] = {}
    lora_pairs = lora.pairs if lora else {}
    for matrix, (down, up) in lora_pairs.items():
        name = f"{matrix.name}.{matrix.first_row}.frozen"
        term = Term(Matrix(f"{name}.down", *down.shape), Matrix(f"{name}.up", *up.shape))
        terms.setdefault(matrix, []).append(term)
        frozen |= {term.down: down, term.up: up}
    forward = with_terms(model, terms, split_epilogues=bool(trained))

    labels = Stage(from_host, {}, {"targets": 1, "places": 1}).writes
    loss = Stage(
        cross_entropy, {"logits": forward.logits, "targets": labels["targets"]}, {"scores": 2}
    )
    plan = Plan(
        spec=model.spec,
        body=_without_points(forward.body),
        final=_without_points(forward.final),
        head=[*_without_points(forward.head), loss],
        lookups=forward.lookups,
        embedding=forward.embedding,
        hidden=forward.hidden,
        logits=forward.logits,
        targets=labels["targets"],
        places=labels["places"],
        scores=loss.writes["scores"],
        factors=factors,
        frozen=frozen,
    )
    if not trained:
        return plan
    backward = _Backward(plan, trained)
    head_back = backward.differentiate(plan.head)
    body_back = backward.differentiate(plan.body + plan.final)
    return replace(plan, head_back=head_back, body_back=body_back, gradients=backward.gradients)


def _without_points(part: Part) -> Part:
    return [each for each in part if isinstance(each, Stage)]


class _Backward:
    """Applies the chain rule from the last stage on, skipping all that training cannot change."""

    def __init__(self, plan: Plan, trained: set[Memory | Matrix]) -> None:
        self._places = plan.places
        self._trained = trained
        self._requires_gradient: set[object] = set(trained)
        for each in plan.stages:
            if not self._requires_gradient.isdisjoint(each.operands.values()):
                self._requires_gradient.update(each.writes.values())
        self._sums: dict[Value, Value] = {}  # each value's gradient, from the readers so far
        self._stages: Part = []
        self.gradients: dict[Memory | Matrix, Memory] = {}

    def differentiate(self, part: Part) -> Part:
        """The backward stages of a part. Call it for the last part first."""
        self._stages = []
        for each in reversed(part):
            if not isinstance(each, Stage):
                continue
            if not self._requires_gradient.issuperset(each.writes.values()):
                continue
            if each.kind is product:
                self._product(each)
            elif each.kind in (pointwise, mix):
                self._pointwise(each)
            else:
                self._by_derivative(each)
        return self._stages

    def _accumulate(self, value: Value | None, x: Value, **factors: Any) -> None:
        """Add `pointwise(x, **factors)` to a value's gradient."""
        if value is None or value not in self._requires_gradient:
            return
        operands = {**factors, "add": self._sums.get(value)}
        if any(operand is not None for operand in operands.values()):
            x = pointwise(x, **operands)
            self._stages.append(x.stage)
        self._sums[value] = x

    def _pointwise(self, stage: Stage) -> None:
        """Add the backward stages of out = activation(x) ⊙ share ⊙ gate + add."""
        d_out = self._sums[stage.writes["out"]]
        x = stage.reads["x"]
        activation, share, gate, add = map(
            stage.operands.get, ("activation", "share", "gate", "add")
        )
        self._accumulate(add, d_out)
        self._accumulate(gate, x, activation=activation, share=share, gate=d_out)
        if activation is None:
            self._accumulate(x, d_out, share=share, gate=gate)
        elif x in self._requires_gradient:
            if gate is not None:
                d_out = pointwise(d_out, gate=gate)
                self._stages.append(d_out.stage)
            self._accumulate(x, x, activation=SLOPES[activation], share=share, gate=d_out)

    def _product(self, stage: Stage) -> None:
        """Add the backward stages of out = x Wᵀ + bias + add.

        Any activation or gate is a stage of its own by now.
        """
        d_out = self._sums[stage.writes["out"]]
        self._accumulate(stage.reads.get("add"), d_out)
        matrix, x = stage.operands["matrix"], stage.reads["x"]
        operands = {"matrix": matrix, "d_out": d_out, "add": self._sums.get(x)}
        if matrix in self._trained:
            operands["x"] = x
            operands["d_matrix"] = self._gradient_memory(matrix, (matrix.rows, matrix.columns))
        elif x not in self._requires_gradient:
            return
        back = Stage(DERIVATIVES[product], operands, {"d_x": x.width})
        self._stages.append(back)
        self._sums[x] = back.writes["d_x"]

    def _by_derivative(self, stage: Stage) -> None:
        """Add the backward stage of any other kind, from `DERIVATIVES`.

        The derivative's parameters name which of the stage's values and gradients it is given.
        """
        derivative = DERIVATIVES[stage.kind]
        offered: dict[str, Any] = stage.operands | stage.writes
        for role, output in stage.writes.items():
            offered[f"d_{role}"] = self._sums.get(output)
        for role, memory in stage.of(Memory).items():
            offered[f"d_{role}"] = self._gradient_memory(memory, memory.shape)
        if "only" in offered:
            offered["places"] = self._places

        inputs = {f"d_{role}": value for role, value in stage.reads.items()}
        widths = {role: value.width for role, value in inputs.items() if role in derivative.writes}
        back = Stage(
            derivative, {role: offered.get(role) for role in derivative.parameters}, widths
        )
        self._stages.append(back)
        for role, gradient in back.writes.items():
            self._accumulate(inputs[role], gradient)

    def _gradient_memory(self, of: Memory | Matrix, shape: tuple[int, ...]) -> Memory:
        return self.gradients.setdefault(of, Memory(f"d_{of.name}", shape))
