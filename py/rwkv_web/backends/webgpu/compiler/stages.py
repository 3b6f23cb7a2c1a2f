"""Lowering of hooks and of every stage but matrix products, by the kernels that each declares."""

from dataclasses import replace
from typing import Any, NamedTuple

from rwkv_web.backends.webgpu.compiler.accessors import KernelOperands, kernel_dispatch
from rwkv_web.backends.webgpu.compiler.allocation import history_layout
from rwkv_web.backends.webgpu.compiler.dispatch import DRAFTED, Counted, Dispatch, Grid, Resources
from rwkv_web.backends.webgpu.compiler.fusion import Fused
from rwkv_web.backends.webgpu.device.base import UNIFORM
from rwkv_web.backends.webgpu.shaders.rounding import divide_up
from rwkv_web.backends.webgpu.shaders.shapes import Size
from rwkv_web.backends.webgpu.shaders.templates import struct_bytes, struct_type
from rwkv_web.models.graph import Activation, Kind, Value
from rwkv_web.models.launch import Kernel, Launch
from rwkv_web.models.mixer import Point
from rwkv_web.models.parameters import Matrix, Memory, Vector

CHANNEL_THREADS = 64  # in a workgroup that has a thread for each channel
FEW_THREADS = 32  # in a workgroup of a kernel that has few threads in all
MAX_UNROLLED_COLUMN = 64  # a longer column of a state would not fit a thread's registers


class Roles(frozenset[str]):
    """A set of roles that a template can test by attribute: `#if has.g`."""

    def __getattr__(self, role: str) -> bool:
        return role in self


class HookedValue(NamedTuple):
    """A value that a hook's WGSL sees as a variable of this name."""

    name: str
    width: int


def lower_stages(
    fused: Fused, resources: Resources, counted: Counted, size: Size = "one"
) -> list[Dispatch]:
    """The dispatches of a lone stage, or of a chain that one kernel does.

    Only a matrix recurrence depends on the size of the step.
    """
    lowering = _Lowering(fused, resources, counted, size)
    return [each for kernel in fused.lead.kind.kernels for each in lowering.dispatches(kernel)]


def lower_hook(point: Point, resources: Resources, counted: Counted) -> Dispatch:
    """The dispatch of a hook's WGSL."""
    values = {f"hooked_{name}": value for name, value in point.reads.items()}
    hooked = tuple(HookedValue(name, value.width) for name, value in point.reads.items())
    groups = divide_up(max(each.width for each in hooked), CHANNEL_THREADS)
    return kernel_dispatch(
        "hook",
        resources,
        KernelOperands(values, values),
        Grid(groups, counted),
        WORKGROUP=CHANNEL_THREADS,
        VALUES=hooked,
        STATEMENTS=point.hook.wgsl,
    )


def _file_of(kind: Kind, kernel: Kernel) -> str:
    folder = "training/" if kind.derivative_of else ""
    return kernel.file or folder + kind.name


class _Lowering:
    """Makes the dispatches of one fused group of stages, a kernel at a time."""

    def __init__(self, fused: Fused, resources: Resources, counted: Counted, size: Size) -> None:
        self._fused = fused
        self._size = size
        self._resources = resources
        self._counted = counted
        self._kind = fused.lead.kind
        # That of the first value which it reads or, for an embedding, writes.
        self._width = (*fused.lead.reads.values(), *fused.stored)[0].width
        operands, outputs, repeats = _roles_of(fused)
        inputs = {role: e for role, e in operands.items() if isinstance(e, Value | Vector)}
        buffers = {role: resources.memories[e] for role, e in fused.lead.of(Memory).items()}
        self._operands = KernelOperands(inputs, outputs, buffers | {"history": resources.history})
        self._constants: dict[str, Any] = {
            "has": Roles([*operands, *outputs]),
            "per_token": Roles(role for role in inputs if isinstance(inputs[role], Value)),
            "ACTIVATION": "".join(each.name for each in fused.lead.of(Activation).values()),
            "FUSED": len(fused.stages) > 1,
            "REPEATS": repeats,
            "WIDTH": self._width,
            "HEAD_SIZE": resources.head_size,
            "SIDE": resources.shapes.norm_side,
        }
        for stage in fused.stages:
            self._constants |= stage.kind.constants
        if self._kind.history:
            layout = history_layout(self._kind.history, self._width, resources.head_size)
            self._constants["HISTORY"] = layout

    def dispatches(self, kernel: Kernel) -> list[Dispatch]:
        file = _file_of(self._kind, kernel)
        if kernel.launch is Launch.SCAN_PER_HEAD:
            return self._scan_per_head(file)
        grid, constants = self._launch(kernel.launch)
        if self._fused.matrices:
            return self._table_rows(file, grid, constants)
        dispatch = self._dispatch(file, self._operands, grid, constants)
        state_size = self._width * self._resources.head_size
        return [dispatch._replace(multiplications=kernel.state_cost * state_size)]

    def _launch(self, launch: Launch) -> tuple[Grid, dict[str, Any]]:
        """A launch shape's grid, and its constants. `WORKGROUP` is for `@workgroup_size`."""
        width, head_size = self._width, self._resources.head_size
        match launch:
            case Launch.THREAD_PER_CHANNEL:
                grid = Grid(divide_up(width, CHANNEL_THREADS), self._counted)
                return grid, {"WORKGROUP": CHANNEL_THREADS}
            case Launch.THREAD_PER_HEAD:
                grid = Grid(width // head_size, self._counted, per=FEW_THREADS)
                return grid, {"WORKGROUP": f"1, {FEW_THREADS}"}
            case Launch.WORKGROUP_PER_HEAD:
                return Grid(width // head_size, self._counted), {}
            case Launch.WORKGROUP_PER_TOKEN:
                return Grid(1, self._counted), {}
            case Launch.SCAN_PER_CHANNEL:
                grid = Grid(divide_up(width, CHANNEL_THREADS), Counted.RUNS)
                return grid, {"WORKGROUP": CHANNEL_THREADS}
            case Launch.SCAN_PER_STATE_COLUMN:
                grid = Grid(divide_up(width, FEW_THREADS), Counted.RUNS)
                unroll = self._resources.shapes.head.unroll and head_size <= MAX_UNROLLED_COLUMN
                return grid, {"WORKGROUP": FEW_THREADS, "UNROLL": unroll}
        raise NotImplementedError(f"{self._kind.name} cannot be launched as {launch.name}")

    def _scan_per_head(self, file: str) -> list[Dispatch]:
        head_size = self._resources.head_size
        shape = self._resources.shapes.head_of(self._size).fitted(head_size)
        if shape.staged > 1:
            file += "_staged"
        grid = Grid(self._width // head_size * shape.slices, Counted.RUNS)
        is_fused = len(self._fused.stages) > 1
        if not is_fused or shape.can_read_out:
            constants = {**shape.constants(head_size), "READOUT": is_fused}
            return [self._dispatch(file, self._operands, grid, constants)]

        # The scan leaves y in the output's place, and the stage after it is a dispatch of its own,
        # which works there in place, on all the tokens at once.
        y = {"y": self._fused.stored[0]}
        constants = {**shape.constants(head_size), "READOUT": False}
        scan = self._dispatch(file, replace(self._operands, outputs=y), grid, constants)
        after = self._fused.stages[-1].kind
        (kernel,) = after.kernels
        operands = replace(self._operands, inputs={**self._operands.inputs, **y})
        return [
            scan,
            self._dispatch(_file_of(after, kernel), operands, *self._launch(kernel.launch)),
        ]

    def _table_rows(self, file: str, grid: Grid, constants: dict[str, Any]) -> list[Dispatch]:
        """For a stage that takes rows of a matrix: a dispatch for each buffer that it lies in."""
        resources = self._resources
        (table,) = self._fused.lead.of(Matrix).values()
        dispatches = []
        for segment in resources.segments[table]:
            described = struct_bytes(
                struct_type("TableSegment", file, "include/weights"),
                place=segment.place,
                first_row=segment.first_row,
                scale=segment.recipe.scale,
            )
            buffers = {
                "segment": resources.arena.holding(described, UNIFORM),
                "last_drafts": resources.last_drafts,
                **resources.arena.device.weight_bindings(segment.buffer),
            }
            own = {**constants, "FORMATS": (segment.layout.format,), "DRAFTED": DRAFTED}
            operands = replace(self._operands, buffers=buffers)
            dispatches.append(self._dispatch(file, operands, grid, own))
        return dispatches

    def _dispatch(
        self, file: str, operands: KernelOperands, grid: Grid, constants: dict[str, Any]
    ) -> Dispatch:
        return kernel_dispatch(
            file, self._resources, operands, grid, **self._constants, **constants
        )


def _roles_of(fused: Fused) -> tuple[dict[str, Any], dict[str, Value], int]:
    """The outside operands and the stored outputs by role, and how many stages are repeats.

    The roles of a repeated stage are numbered: `share0`, `out0`, `share1`.
    """
    fusion = fused.lead.kind.fusion
    operands: dict[str, Any] = {}
    outputs: dict[str, Value] = {}
    repeats = 0
    for stage in fused.stages:
        suffix = ""
        if fusion and fusion.repeats and stage.kind is fusion.after:
            suffix = str(repeats)
            repeats += 1
        for role, operand in stage.operands.items():
            if not isinstance(operand, Value) or operand in fused.reads:
                operands[role + suffix] = operand
        for role, value in stage.writes.items():
            if value in fused.stored:
                outputs[role + suffix] = value
    return operands, outputs, repeats
