"""Lowering of a matrix product's derivative, which reads the same packed rows."""

from enum import IntEnum

from rwkv_web.backends.webgpu.compiler.accessors import KernelOperands, kernel_dispatch
from rwkv_web.backends.webgpu.compiler.dispatch import Counted, Dispatch, Grid, Resources
from rwkv_web.backends.webgpu.device.base import UNIFORM
from rwkv_web.backends.webgpu.shaders.rounding import divide_up
from rwkv_web.backends.webgpu.shaders.templates import shader, struct_bytes, struct_type
from rwkv_web.backends.webgpu.weights.packs import Segment
from rwkv_web.models.graph import Stage

WORKGROUP_SPANS = 16  # of columns
SHARING_LANES = 8  # threads that share a span's rows, where barriers are cheap
MAX_THREAD_TOKENS = 8
MAX_THREAD_SUMS = 16  # vectors of four, in registers
WEIGHT_THREADS = 256  # in a workgroup that has a thread for each weight's gradient


class Onto(IntEnum):
    """What a dispatch adds its sums to."""

    NOTHING = 0
    ADDENDS = 1
    OUTPUTS = 2  # what the matrix's earlier rows left there


def lower_product_back(stage: Stage, resources: Resources, counted: Counted) -> list[Dispatch]:
    """A dispatch for each segment of the matrix, and one for its own gradient if it is trained."""
    segments = resources.segments_to_multiply(stage.operands["matrix"])
    dispatches = [_input_gradient(stage, segment, resources, counted) for segment in segments]
    if "d_matrix" in stage.operands:
        dispatches.append(_matrix_gradient(stage, resources))
    return dispatches


def _input_gradient(
    stage: Stage, segment: Segment, resources: Resources, counted: Counted
) -> Dispatch:
    d_out = resources.values[stage.reads["d_out"]]
    d_x = resources.values[stage.writes["d_x"]]
    # Every binding needs a buffer, so an unused one gets d_out's.
    add = resources.values[stage.reads["add"]] if "add" in stage.reads else d_out
    if segment.first_row > 0:
        onto = Onto.OUTPUTS
    elif "add" in stage.reads:
        onto = Onto.ADDENDS
    else:
        onto = Onto.NOTHING
    rows = struct_bytes(
        struct_type("Rows", "training/product_back", "include/weights"),
        place=segment.place,
        columns=segment.layout.columns,
        scale=segment.recipe.scale,
        counted=counted,
        onto=onto,
        d_out=(d_out.offset + segment.first_row) // 4,
        d_out_stride=d_out.stride // 4,
        add=add.offset // 4,
        add_stride=add.stride // 4,
        d_x=d_x.offset // 4,
        d_x_stride=d_x.stride // 4,
    )
    buffers = {
        "table": resources.step_table,
        "rows": resources.arena.holding(rows, UNIFORM),
        "gradients": d_out.buffer,
        "addends": add.buffer,
        "outputs": d_x.buffer,
        **resources.arena.device.weight_bindings(segment.buffer),
    }

    format = segment.layout.format
    tokens = min(MAX_THREAD_TOKENS, MAX_THREAD_SUMS // format.vectors)
    barriers_are_cheap = resources.shapes.many.kernel == "matmul"
    kernel = shader(
        "training/product_back",
        FORMATS=(format,),
        TOKENS=tokens,
        SPANS=WORKGROUP_SPANS,
        LANES=SHARING_LANES if barriers_are_cheap else 1,
        SHARED=barriers_are_cheap,
        ONTO=Onto,
    )
    groups = divide_up(segment.layout.columns, WORKGROUP_SPANS * format.span)
    return Dispatch(kernel, buffers, Grid(groups, counted, per=tokens), segment.weights)


def _matrix_gradient(stage: Stage, resources: Resources) -> Dispatch:
    gradient = stage.operands["d_matrix"]
    return kernel_dispatch(
        "training/factor_back",
        resources,
        KernelOperands(stage.reads, buffers={"d_matrix": resources.memories[gradient]}),
        Grid(divide_up(gradient.size, WEIGHT_THREADS), Counted.RUNS),
        WORKGROUP=WEIGHT_THREADS,
        WIDTH=stage.operands["matrix"].columns,
        WEIGHTS=gradient.size,
    )
