"""The frame that all versions share: an embedding, layers of two mixers each, and a head."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from rwkv_web.checkpoint import Checkpoint, Spec
from rwkv_web.models import rwkv4, rwkv5, rwkv6, rwkv7, rwkv7a
from rwkv_web.models.graph import Input, Stage, Value
from rwkv_web.models.mixer import Mixer, Point, in_order, layer_norm
from rwkv_web.models.parameters import Memory, Named
from rwkv_web.models.stages import embed, lookup

T = TypeVar("T")
Part = list[Stage | Point]

VERSIONS = {
    "4": rwkv4, "5.0": rwkv5, "5.1": rwkv5, "5.2": rwkv5, "6": rwkv6, "7": rwkv7, "7a": rwkv7a,
}  # fmt: skip


@dataclass(frozen=True)
class Model:
    spec: Spec
    body: Part  # runs on every token of a step, from `embedding`
    final: Part  # gives `hidden`, for the tokens whose output is wanted
    head: Part  # gives their `logits`
    lookups: list[Stage]  # what these write comes with the step
    embedding: Value
    hidden: Value
    logits: Value

    @property
    def parts(self) -> tuple[Part, Part, Part]:
        return self.body, self.final, self.head

    @cached_property
    def stages(self) -> list[Stage]:
        return [each for part in self.parts for each in part if isinstance(each, Stage)]

    @cached_property
    def points(self) -> list[Point]:
        return [each for part in self.parts for each in part if isinstance(each, Point)]

    @cached_property
    def memories(self) -> list[Memory]:
        return self.operands(Memory)

    @cached_property
    def multiplications(self) -> int:
        """For one token, in the body."""
        return sum(each.multiplications for each in self.body if isinstance(each, Stage))

    def operands(self, sort: type[T]) -> list[T]:
        """Every operand of one sort, once, in the order of use."""
        return list(dict.fromkeys(x for stage in self.stages for x in stage.of(sort).values()))


def build_model(checkpoint: Checkpoint) -> Model:
    top, version = Named(checkpoint), VERSIONS[checkpoint.spec.version]
    done: set[Stage] = set()

    embedding = embed(top.emb.matrix(), Input.TOKENS, Input.EMBEDDINGS)
    x = layer_norm(embedding, top["blocks.0.ln0"])
    body = in_order(x, [Point("embedding", None, {"x": embedding})], done)
    shared = {"embedding": embedding}
    for layer in range(checkpoint.spec.layers):
        att, ffn = Mixer(top, layer, "att", shared), Mixer(top, layer, "ffn", shared)
        att.point("input", x=x)
        for mixer, maths in (att, version.time_mix), (ffn, version.channel_mix):
            x = maths(mixer, x)
            mixer.point("output", x=x)
            body += in_order(x, mixer.points, done)
    hidden = layer_norm(x, top.ln_out, only=Input.OUTPUTS)
    final = in_order(hidden, [Point("hidden", None, {"x": hidden})], done)
    logits = hidden @ top.head
    head = in_order(logits, [Point("logits", None, {"logits": logits})], done)

    lookups = [each for each in body if isinstance(each, Stage) and each.kind is lookup]
    body = [each for each in body if each not in lookups]
    return Model(checkpoint.spec, body, final, head, lookups, embedding, hidden, logits)
