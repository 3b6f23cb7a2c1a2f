"""The frame that all versions share: an embedding, layers of two mixers each, and a head."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from rwkv_web.checkpoint import Checkpoint, Spec
from rwkv_web.models import rwkv4, rwkv5, rwkv6, rwkv7, rwkv7a
from rwkv_web.models.parameters import Affine, Matrix, Memory, Vector
from rwkv_web.models.scope import Scope
from rwkv_web.models.stages import Embed, Lookup, Norm, Product, Project, Stage, written

VERSIONS = {
    "4": rwkv4, "5.0": rwkv5, "5.1": rwkv5, "5.2": rwkv5, "6": rwkv6, "7": rwkv7, "7a": rwkv7a,
}  # fmt: skip


@dataclass(frozen=True)
class Model:
    spec: Spec
    body: list[Stage]  # runs on every row of a step
    final: list[Stage]  # gives "hidden", for the rows whose output is wanted
    head: list[Stage]  # gives their "logits"

    @property
    def stages(self) -> list[Stage]:
        return self.body + self.final + self.head

    @cached_property
    def memories(self) -> list[Memory]:
        return [stage.memory for stage in self.body if hasattr(stage, "memory")]

    @cached_property
    def lookups(self) -> list[Lookup]:
        return [stage for stage in self.body if isinstance(stage, Lookup)]

    @cached_property
    def widths(self) -> dict[str, int]:
        """Every value's width; the widest, should layers differ."""
        widths: dict[str, int] = {}
        for stage in self.stages:
            for name, width in written(stage).items():
                widths[name] = max(width, widths.get(name, 0))
        return widths


def build_model(checkpoint: Checkpoint) -> Model:
    top = Scope(checkpoint)
    version = VERSIONS[checkpoint.spec.version]
    body: list[Stage] = [
        Embed("embedding", top.linear("emb")),
        top.point("embedding", x="embedding"),
        Norm("x", "embedding", Scope(checkpoint, 0).affine("ln0")),
    ]
    for layer in range(checkpoint.spec.layers):
        att, ffn = Scope(checkpoint, layer, "att"), Scope(checkpoint, layer, "ffn")
        body += [att.point("input", "x"), *version.time_mix(att), att.point("output", "x")]
        body += [*version.channel_mix(ffn), ffn.point("output", "x")]
    final: list[Stage] = [
        Norm("hidden", "x", top.affine("ln_out"), select=True),
        top.point("hidden", x="hidden"),
    ]
    head: list[Stage] = [
        Project(Product("logits", top.linear("head"), "hidden")),
        top.point("logits", "logits"),
    ]
    return Model(checkpoint.spec, body, final, head)


def matrices_of(stage: Stage) -> list[Matrix]:
    """The matrices that a back end holds for a stage."""
    if isinstance(stage, Project):
        return [product.matrix for product in stage.products]
    return [stage.table] if isinstance(stage, Embed) else []


def vectors_of(stage: Stage | Product | Affine) -> Iterator[Vector]:
    for field in vars(stage).values():
        items = field.values() if isinstance(field, dict) else field
        for item in items if isinstance(field, dict | tuple) else [field]:
            if isinstance(item, Vector):
                yield item
            elif isinstance(item, Product | Affine):
                yield from vectors_of(item)
