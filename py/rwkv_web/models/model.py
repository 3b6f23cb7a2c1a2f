"""The frame that all versions share: an embedding, layers of two mixers each, and a head."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from rwkv_web.checkpoint import Checkpoint, Spec
from rwkv_web.models import rwkv4, rwkv5, rwkv6, rwkv7, rwkv7a
from rwkv_web.models.graph import Input, Stage, Value
from rwkv_web.models.liveness import Access, share_storage
from rwkv_web.models.mixer import Mixer, Point, layer_norm
from rwkv_web.models.parameters import Matrix, Memory, Named
from rwkv_web.models.stages import embed, lookup

T = TypeVar("T")
Part = list[Stage | Point]  # in the order in which they run

VERSIONS = {
    "4": rwkv4,
    "5.0": rwkv5,
    "5.1": rwkv5,
    "5.2": rwkv5,
    "6": rwkv6,
    "7": rwkv7,
    "7a": rwkv7a,
}


@dataclass(frozen=True)
class Model:
    """A traced model: its stages in three parts, and the values that enter and leave them."""

    spec: Spec
    body: Part  # runs on every token of a step, from `embedding`
    final: Part  # gives `hidden`, for the tokens whose output is wanted
    head: Part  # gives their `logits`
    lookups: list[Stage]  # rows of tables that stay in the file
    embedding: Value
    hidden: Value
    logits: Value

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.body, self.final, self.head

    @property
    def host_stages(self) -> list[Stage]:
        """The stages that no back end runs: their values come with each step."""
        return self.lookups

    @property
    def trained_matrices(self) -> tuple[Matrix, ...]:
        """The matrices that are not among the loaded weights. An executor holds them, in f32."""
        return ()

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
        """How many weights one token is multiplied by, in the body."""
        return sum(each.multiplications for each in self.body if isinstance(each, Stage))

    @cached_property
    def token_bytes(self) -> int:
        """The memory that one token's values take, once they share what storage they can."""
        accesses = [
            Access(stage.reads.values(), [tuple(stage.writes.values())])
            for stage in self.host_stages + self.stages
        ]
        owners = set(share_storage(accesses).values())
        return 4 * sum(value.width for owner in owners for value in owner)

    @cached_property
    def head_values(self) -> set[Value]:
        """What the head writes. These are wide, so they get a row only for each output."""
        return {value for each in self.head for value in each.writes.values()}

    def operands(self, sort: type[T]) -> list[T]:
        """Every operand of one type, once, in the order of use."""
        used = (operand for stage in self.stages for operand in stage.of(sort).values())
        return list(dict.fromkeys(used))


def build_model(checkpoint: Checkpoint) -> Model:
    """Trace the model file of the checkpoint's version. This reads shapes, and no weights."""
    top = Named(checkpoint)
    version = VERSIONS[checkpoint.spec.version]
    scheduler = _Scheduler()

    embedding = embed(top.emb.matrix(), Input.TOKENS, Input.EMBEDDINGS)
    x = layer_norm(embedding, top["blocks.0.ln0"])
    body = scheduler.schedule(x, [Point("embedding", None, {"x": embedding})])
    shared = {"embedding": embedding}
    for layer in range(checkpoint.spec.layers):
        att = Mixer(top, layer, "att", shared)
        att.point("input", x=x)
        x = version.time_mix(att, x)
        att.point("output", x=x)
        body += scheduler.schedule(x, att.points)

        ffn = Mixer(top, layer, "ffn", shared)
        x = version.channel_mix(ffn, x)
        ffn.point("output", x=x)
        body += scheduler.schedule(x, ffn.points)

    hidden = layer_norm(x, top.ln_out, only=Input.OUTPUTS)
    final = scheduler.schedule(hidden, [Point("hidden", None, {"x": hidden})])
    logits = hidden @ top.head
    head = scheduler.schedule(logits, [Point("logits", None, {"logits": logits})])

    lookups = [each for each in body if isinstance(each, Stage) and each.kind is lookup]
    body = [each for each in body if each not in lookups]
    return Model(checkpoint.spec, body, final, head, lookups, embedding, hidden, logits)


class _Scheduler:
    """Puts stages in order, each as early as it can run, so that independent ones are adjacent."""

    def __init__(self) -> None:
        self._scheduled: set[Stage] = set()

    def schedule(self, output: Value, points: list[Point]) -> Part:
        """The points, and those stages that they and `output` need and no earlier call gave."""
        depths: dict[Stage, int] = {}

        def depth_of_inputs(reader: Stage | Point) -> int:
            return max((depth(value.stage) for value in reader.reads.values()), default=0)

        def depth(stage: Stage) -> int:
            if stage in self._scheduled:
                return 0
            if stage not in depths:
                depths[stage] = depth_of_inputs(stage) + (0 if stage.kind.cheap else 1)
            return depths[stage]

        def place(each: Stage | Point) -> int:
            return depth(each) if isinstance(each, Stage) else depth_of_inputs(each)

        depth(output.stage)
        for point in points:
            depth_of_inputs(point)
        ordered: Part = [*sorted(depths, key=lambda stage: stage.serial_number), *points]
        # The sort is stable, so a point follows all the stages of its depth.
        ordered.sort(key=place)
        self._scheduled.update(depths)
        return ordered
