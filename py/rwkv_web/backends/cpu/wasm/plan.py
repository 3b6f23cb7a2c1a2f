"""Turns stages into calls of kernels, on buffers that are allocated once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Step
from rwkv_web.backends.cpu.kernels import Held
from rwkv_web.backends.cpu.wasm.library import Argument, Call, Library
from rwkv_web.backends.cpu.wasm.packing import ACTIVATIONS, scratch_for
from rwkv_web.models import stages
from rwkv_web.models.hooks import Hook
from rwkv_web.models.parameters import Affine, Memory, Vector

Action = Callable[[int], None]  # takes the number of rows
Named = str | Vector | Memory | Argument  # a value by its name, or anything else a kernel takes


class Plan:
    def __init__(self, library: Library, held: Held, sizes: Mapping[str, int], rows: int) -> None:
        """`sizes` counts the floats that each value needs, and `rows` those of the longest step."""
        self._library, self._held = library, held
        self._values = {name: np.empty(size, np.float32) for name, size in sizes.items()}
        self._widths: dict[str, int] = {}  # as of the stage being planned: layers may differ
        self._tokens, self._slots, self._outputs = np.zeros((3, rows), np.uint32)
        self._scratch = scratch_for(max((m.columns for m in held.matrices), default=0))
        # For a Shift's h and d where no later stage reads them, and for one head's decays.
        widest = max((vector.size for vector in held.vectors), default=0)
        self._spare = np.empty((2, rows * widest), np.float32)

    def actions(self, part: Sequence[stages.Stage], hooks: Sequence[Hook]) -> list[Action]:
        """One recording for each stretch between hooks."""
        actions: list[Action] = []
        calls: list[Call] = []
        for stage in part:
            self._widths |= stages.written(stage)
            calls += self._calls(stage)
            if isinstance(stage, stages.Point) and (here := [h for h in hooks if h.applies(stage)]):
                widths = {name: self._widths[name] for name in stage.values.values()}
                actions.append(self._library.record(calls))
                actions += [partial(_run_hook, hook, stage, self._values, widths) for hook in here]
                calls = []
        return [*actions, self._library.record(calls)]

    def describe(self, step: Step) -> None:
        self._tokens[: len(step.tokens)] = step.tokens
        self._outputs[: len(step.outputs)] = step.outputs
        for slot, first, count in step.runs:
            self._slots[first : first + count] = slot
        for name, given in step.given.items():
            _rows(self._values[name], *given.shape)[:] = given

    def read(self, name: str, rows: int) -> Floats:
        return _rows(self._values[name], rows, self._widths[name]).copy()

    def _calls(self, stage: stages.Stage) -> Iterator[Call]:
        """Arguments are in the order of the kernel's struct in `wasm/`."""
        call, slots = self._call, self._slots
        match stage:
            case stages.Embed():
                table = self._held.matrices[stage.table]
                yield call("take", table, stage.out, self._tokens, self._scratch)
            case stages.Norm():
                yield self._norm(stage.out, stage.x, stage.affine, stage.select)
            case stages.Shift():
                width = stage.memory.size
                h = "h" if "h" in stage.keep else self._spare[0]
                d = "d" if "d" in stage.keep else self._spare[1]
                yield self._norm(h, stage.x, stage.affine)
                yield call("difference", d, h, stage.memory, slots, width)
                for name, share in stage.mixes.items():
                    yield call("mix", name, h, d, share, width)
            case stages.Project():
                for each in stage.products:
                    matrix = self._held.matrices[each.matrix]
                    ending = ACTIVATIONS.index(each.activation), each.bias, each.gate, each.add
                    yield call("product", matrix, each.out, each.x, *ending, self._scratch)
            case stages.Bilinear():
                yield call("bilinear", stage.out, stage.x, stage.matrix, stage.size)
            case stages.Wkv4():
                inputs = "r", "k", "v", stage.w, stage.u
                yield call("wkv4", "mixed", *inputs, stage.memory, slots, stage.u.size)
            case stages.Wkv6():
                w_stride = stage.u.size if isinstance(stage.w, str) else 0
                heads, decay = self._heads(stage.memory), self._spare[0]
                yield call("wkv6", "y", "r", "k", "v", stage.w, stage.u, w_stride, *heads, decay)
            case stages.KeyControl():
                v: list[Named] = [None, None] if stage.first else ["v", "v_gate"]
                values = "kappa", "key", "value", "k", "a", "v_first", *v
                sizes = stage.k_k.size, stage.head_size
                yield call("key_control", *values, stage.k_k, stage.k_a, *sizes)
            case stages.Wkv7():
                heads = self._heads(stage.memory)
                yield call("wkv7", "y", "r", "w", "a", "kappa", "key", "value", *heads)
            case stages.Readout():
                affine = stage.affine.weight, stage.affine.bias, stages.GROUP_NORM_EPSILON
                g = "g" if stage.gated else None
                bonus: list[Named] = ["r", "key", "value", stage.r_k] if stage.r_k else [None] * 4
                sizes = stage.affine.weight.size, stage.head_size
                yield call("readout", "mixed", "y", *affine, g, *bonus, *sizes)
            case stages.Lookup() | stages.Point():
                pass  # one's value comes from the host, and the other only marks a place

    def _heads(self, memory: Memory) -> list[Named]:
        return [memory, self._slots, *memory.shape[:2]]

    def _norm(self, out: str | Floats, x: str, affine: Affine, select: bool = False) -> Call:
        scaling = affine.weight, affine.bias, stages.LAYER_NORM_EPSILON
        picks = self._outputs if select else None
        return self._call("norm", out, x, *scaling, affine.weight.size, picks)

    def _call(self, kernel: str, *arguments: Named) -> Call:
        return kernel, [self._resolved(argument) for argument in arguments]

    def _resolved(self, argument: Named) -> Argument:
        if isinstance(argument, str):
            return self._values[argument]
        if isinstance(argument, Vector):
            return self._held.vectors[argument]
        return self._held.state[argument.name] if isinstance(argument, Memory) else argument


def _rows(buffer: Floats, rows: int, width: int) -> Floats:
    return buffer[: rows * width].reshape(rows, width)


def _run_hook(
    hook: Hook, point: stages.Point, values: dict[str, Floats], widths: dict[str, int], rows: int
) -> None:
    views = {name: _rows(values[name], rows, width) for name, width in widths.items()}
    # Copies, since a hook may keep what it saw and the next layer reuses these buffers.
    changed = hook.call(point, {name: view.copy() for name, view in views.items()})
    for name, view in views.items():
        view[:] = changed[name]
