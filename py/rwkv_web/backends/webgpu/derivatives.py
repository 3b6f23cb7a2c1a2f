"""The dispatches of the loss and of the backward pass. Their kernels are in `wgsl/training/`."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from rwkv_web.backends.webgpu.device import UNIFORM, Buffer
from rwkv_web.backends.webgpu.dispatch import MAX_TOKENS, RUNS, Dispatch, Resources
from rwkv_web.backends.webgpu.kernels import Roles, dispatch
from rwkv_web.backends.webgpu.shaders import packed, shader, struct_type
from rwkv_web.models.graph import Activation, Stage, Value
from rwkv_web.models.parameters import Memory, Vector

TEAM = 32  # threads in a workgroup where few have work: of a head each, or of a column
ROWS = struct_type("Rows", "training/product_back", "include/weights")


class Kernel(NamedTuple):
    """A dispatch binds only eight buffers, so some stages take two, each with its own roles."""

    file: str
    takes: Literal["channel", "head", "token", "channel's tokens", "column's tokens"]  # a thread
    roles: str = ""  # all, if none are named


_RECURRENCE = (
    Kernel("sweeps", "column's tokens", "r w k v kappa a d_y S d_S history"),
    Kernel("rows_back", "channel", "r w k v kappa a u d_y history d_r d_w d_k d_v d_kappa d_a"),
)
KERNELS = {
    "pointwise": (Kernel("pointwise", "channel"),),
    "cross_entropy": (Kernel("cross_entropy", "token"),),
    "cross_entropy_back": (Kernel("cross_entropy_back", "channel"),),
    "norm_back": (Kernel("norm_back", "token"),),
    "shift_back": (Kernel("shift_back", "channel's tokens"),),
    "readout_back": (Kernel("readout_back", "head"),),
    "key_control_back": (
        Kernel("key_back", "head", "k a k_k k_a d_kappa d_k_tilde d_k d_a"),
        Kernel("value_back", "channel", "v v_first nu d_v_tilde d_v d_v_first d_nu"),
    ),
    "delta_rule_back": _RECURRENCE,
    "linear_attention_back": _RECURRENCE,
}


def history_bytes(width: int, head_size: int) -> int:
    """`ENTRY` of wgsl/training/history.wgsl. There is one for each token, and one more."""
    return 4 * width * (2 * head_size + 3)


def training_dispatches(
    stage: Stage, resources: Resources, counted: int, history: Buffer
) -> Iterator[Dispatch]:
    size, width = resources.head_size, max(value.width for value in stage.reads.values())
    operands = {role: e for role, e in stage.operands.items() if isinstance(e, Value | Vector)}
    buffers = {role: resources.memories[memory.name] for role, memory in stage.of(Memory).items()}
    constants: dict[str, Any] = {
        **stage.kind.constants,
        "has": Roles([*stage.operands, *stage.writes]),
        "ACTIVATION": "".join(each.name for each in stage.of(Activation).values()),
        "WIDTH": width,
        "HEAD_SIZE": size,
        "SIDE": resources.shapes.norm_side,
        "TEAM": TEAM,
        "UNROLL": resources.shapes.head.unroll and size <= 64,
    }
    for file, takes, roles in KERNELS[stage.kind.name]:
        given = operands, stage.writes, {**buffers, "history": history}
        own: Any = [{r: e for r, e in g.items() if not roles or r in roles.split()} for g in given]
        groups, count, per = {
            "channel": (-(-width // 64), counted, 1),
            "head": (width // (size or width), counted, TEAM),
            "token": (1, counted, 1),
            "channel's tokens": (-(-width // 64), RUNS, 1),
            "column's tokens": (-(-width // TEAM), RUNS, 1),
        }[takes]
        made = dispatch(f"training/{file}", resources, groups, count, *own, **constants)
        # The sweeps have no weights, but take as long as this many, and submits are cut by them.
        yield made._replace(per=per, weights=32 * width * size * (file == "rows_back"))


def product_back_dispatches(stage: Stage, resources: Resources, counted: int) -> Iterator[Dispatch]:
    """One for each part of the matrix, which adds to what those before it left."""
    matrix, arena = stage.operands["matrix"], resources.arena
    values = {"add": stage.reads["d_out"]} | stage.reads | stage.writes
    at = {role: resources.values[values[role]] for role in ("d_out", "add", "d_x")}
    fields = {role: each.offset // 4 for role, each in at.items()}
    fields |= {f"{role}_stride": each.stride // 4 for role, each in at.items()}
    shared = resources.shapes.many.kernel == "matmul"  # barriers are cheap
    for (segment,) in resources.packs[matrix].parts:
        format = segment.layout.format
        spans, tokens = 16, min(8, 16 // format.vectors)
        kernel = shader(
            "training/product_back",
            FORMATS=(format,),
            MAX_TOKENS=MAX_TOKENS,
            TOKENS=tokens,
            SPANS=spans,
            LANES=8 if shared else 1,
            SHARED=shared,
        )
        rows = packed(
            ROWS,
            **{**fields, "d_out": fields["d_out"] + segment.first_row // 4},
            place=segment.place,
            columns=matrix.columns,
            scale=segment.recipe.scale,
            counted=counted,
            onto=2 if segment.first_row else "add" in stage.reads,
        )
        buffers = {
            "table": resources.table,
            "rows": arena.holding(rows, UNIFORM),
            "gradients": at["d_out"].buffer,
            "addends": at["add"].buffer,
            "outputs": at["d_x"].buffer,
            **arena.device.weights_in(segment.buffer),
        }
        groups = -(-matrix.columns // (spans * format.span))
        yield Dispatch(kernel, buffers, groups, counted, tokens, segment.rows * matrix.columns)
    for memory in stage.of(Memory).values():
        inputs = {role: stage.reads[role] for role in ("d_out", "x")}
        buffers = {"d_matrix": resources.memories[memory.name]}
        sizes, groups = {"WIDTH": matrix.columns, "WEIGHTS": memory.size}, -(-memory.size // 256)
        yield dispatch(
            "training/factor_back", resources, groups, RUNS, inputs, {}, buffers, **sizes
        )
