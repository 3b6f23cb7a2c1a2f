"""From a model's stages to those of its loss and its backward pass, by the chain rule."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from rwkv_web.backends.machine import Plan
from rwkv_web.models.graph import Kind, Stage, Value, mix, product, stage
from rwkv_web.models.model import Model, Part
from rwkv_web.models.parameters import Matrix, Memory
from rwkv_web.tuning.derivatives import DERIVATIVES, SLOPES, cross_entropy, pointwise

Pairs = Mapping[Matrix, tuple[Matrix, Matrix]]  # W becomes W + up · down


@stage()
def given() -> None:
    """The host writes its values."""


def plan_of(model: Model, states: Collection[Memory] = (), pairs: Pairs | None = None) -> Plan:
    """With the gradients of `states` and of the factors in `pairs`, or else the loss alone."""
    pairs, host = pairs or {}, Stage(given, {})
    host.writes = {"targets": Value(1, host), "places": Value(1, host)}
    copy = Forward(pairs, apart=bool(states or pairs))
    body, final, head = map(copy.part, model.parts)
    first, hidden, logits = (copy.values[v] for v in (model.embedding, model.hidden, model.logits))
    targets, places = host.writes.values()
    scores = note(head, cross_entropy, {"scores": 2}, logits=logits, targets=targets)["scores"]
    parts, lookups = (body, final, head), [*model.lookups, host]
    plan = Plan(model.spec, *parts, lookups, first, hidden, logits, targets, places, scores)
    if not copy.apart:
        return plan
    factors = tuple(factor for pair in pairs.values() for factor in pair)
    back = Backward(plan, {*states, *factors})
    head_back, body_back = back.part(head), back.part(body + final)
    return replace(
        plan, head_back=head_back, body_back=body_back, factors=factors, gradients=back.gradients
    )


def note(part: Part, kind: Kind, widths: Mapping[str, int], **operands: Any) -> dict[str, Value]:
    """Add a stage that writes values of these widths."""
    part.append(new := Stage(kind, operands))
    new.writes = {role: Value(width, new) for role, width in widths.items()}
    return new.writes


class Tracer:
    _part: Part

    def _one(self, kind: Kind, **operands: Any) -> Value:
        self._part.append((value := kind(**operands)).stage)
        return value  # type: ignore[no-any-return]


class Forward(Tracer):
    """Copies stages, with the low-rank pairs beside their matrices.

    `apart` takes activations and gates out of products, since their derivatives need what went in.
    """

    def __init__(self, pairs: Pairs, apart: bool) -> None:
        self._pairs, self.apart = pairs, apart
        self.values: dict[Value, Value] = {}

    def part(self, part: Part) -> Part:
        self._part = []
        for old in (each for each in part if isinstance(each, Stage)):
            operands: dict[str, Any] = dict(old.operands)
            operands |= {role: self.values.get(each, each) for role, each in old.reads.items()}
            if old.kind is product and self.apart:
                writes = {"out": self._product(**operands)}
            else:
                widths = {role: value.width for role, value in old.writes.items()}
                writes = note(self._part, old.kind, widths, **operands)
            self.values |= {old.writes[role]: value for role, value in writes.items()}
        return self._part

    def _product(self, matrix: Matrix, x: Value, bias: Any = None, **ending: Any) -> Value:
        add = ending.pop("add") if ending.keys() == {"add"} else None
        if matrix in self._pairs:
            down, up = self._pairs[matrix]
            add = self._one(product, matrix=up, x=self._one(product, matrix=down, x=x), add=add)
        out = self._one(product, matrix=matrix, x=x, bias=bias, add=add)
        return self._one(pointwise, x=out, **ending) if ending else out


class Backward(Tracer):
    """Walks the stages from the last, past all that nothing in training can change."""

    def __init__(self, plan: Plan, trained: set[Memory | Matrix]) -> None:
        self._plan, self._trained = plan, trained
        self._moving: set[Any] = set(trained)
        for each in plan.stages:
            if not self._moving.isdisjoint(each.operands.values()):
                self._moving.update(each.writes.values())
        self._d: dict[Value, Value] = {}  # summed over the readers that were passed
        self.gradients: dict[Memory | Matrix, Memory] = {}

    def part(self, part: Part) -> Part:
        self._part = []
        rules: dict[Kind, Callable[..., None]] = {product: self._product}
        rules |= {pointwise: self._pointwise, mix: self._pointwise}
        for each in reversed(part):
            if isinstance(each, Stage) and self._moving.issuperset(each.writes.values()):
                if rule := rules.get(each.kind):
                    d_out = self._d[each.writes["out"]]
                    self._give(each.operands.get("add"), d_out)
                    rule(d_out, **each.operands)
                else:
                    self._other(each)
        return self._part

    def _give(self, value: Value | None, d: Value, **factors: Any) -> None:
        """Add to a value's gradient: d, after any `factors` of `pointwise`."""
        if value and value in self._moving:
            rest = {**factors, "add": self._d.get(value)}
            self._d[value] = self._one(pointwise, x=d, **rest) if any(rest.values()) else d

    def _pointwise(
        self, d: Value, x: Value, activation: Any = None, share: Any = None, gate: Any = None,
        **_: Any,
    ) -> None:  # fmt: skip
        self._give(gate, x, activation=activation, gate=d)
        if not activation:
            self._give(x, d, share=share, gate=gate)
        elif x in self._moving:
            d = self._one(pointwise, x=d, gate=gate) if gate else d
            self._give(x, x, activation=SLOPES[activation], gate=d)

    def _product(self, d: Value, matrix: Matrix, x: Value, **_: Any) -> None:
        operands: dict[str, Any] = {"matrix": matrix, "d_out": d, "add": self._d.get(x)}
        if matrix in self._trained:
            operands |= {"x": x, "d_matrix": self._gradient(matrix, (matrix.rows, matrix.columns))}
        elif x not in self._moving:
            return
        self._d[x] = note(self._part, DERIVATIVES[product], {"d_x": x.width}, **operands)["d_x"]

    def _other(self, old: Stage) -> None:
        kind = DERIVATIVES[old.kind]
        offered = old.operands | old.writes
        offered |= {f"d_{role}": self._d.get(value) for role, value in old.writes.items()}
        offered |= {f"d_{role}": self._gradient(m, m.shape) for role, m in old.of(Memory).items()}
        if "only" in offered:
            offered["places"] = self._plan.places
        reads = {f"d_{r}": value for r, value in old.reads.items() if f"d_{r}" in kind.writes}
        widths = {role: value.width for role, value in reads.items()}
        operands = {role: offered.get(role) for role in kind.roles}
        for role, d in note(self._part, kind, widths, **operands).items():
            self._give(reads[role], d)

    def _gradient(self, of: Memory | Matrix, shape: tuple[int, ...]) -> Memory:
        return self.gradients.setdefault(of, Memory(f"d_{of.name}", shape))
