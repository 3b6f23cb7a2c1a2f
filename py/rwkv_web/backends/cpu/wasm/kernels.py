"""Runs a model on the WebAssembly kernels."""

from collections.abc import Sequence

import numpy as np

from rwkv_web.arrays import Bytes
from rwkv_web.backends.base import Results, Step, max_outputs
from rwkv_web.backends.cpu.kernels import Held, Program
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.wasm.library import Library
from rwkv_web.backends.cpu.wasm.packing import pack, rescale_halves
from rwkv_web.backends.cpu.wasm.plan import Workspace
from rwkv_web.models.hooks import Hook
from rwkv_web.models.model import Model
from rwkv_web.models.stages import Project
from rwkv_web.models.weights import Recipe

# A stop request is only seen between steps. A desktop core does this many in a tenth of a second.
STEP_MULTIPLICATIONS = 3 * 10**9
ROW_CHOICES = range(8, 65, 4)  # whole tiles, and enough of them to pay for unpacking the weights


class WasmKernels:
    def __init__(self, library: Library) -> None:
        self.name, self._library = library.name, library

    def max_rows(self, model: Model) -> int:
        projects = [stage for stage in model.body if isinstance(stage, Project)]
        weights = sum(p.matrix.rows * p.matrix.columns for s in projects for p in s.products)
        return min(ROW_CHOICES, key=lambda rows: abs(rows * weights - STEP_MULTIPLICATIONS))

    async def load_matrix(self, recipe: Recipe) -> PackedMatrix:
        return await pack(self._library, recipe)

    def stored(self, recipe: Recipe, matrix: PackedMatrix, start: int, stop: int) -> Bytes:
        rows = matrix.data[start:stop]
        if matrix.scale == recipe.scale:
            return rows
        lowered = np.empty_like(rows)
        rescale_halves(self._library, rows, matrix.scale / recipe.scale, lowered)
        return lowered

    def program(self, model: Model, hooks: Sequence[Hook], held: Held) -> Program:
        rows = self.max_rows(model)
        sizes = {name: rows * width for name, width in model.widths.items()}
        sizes["logits"] = max_outputs(model, rows) * model.widths["logits"]
        space = Workspace(self._library, held, sizes, rows)
        body = space.actions(model.body, hooks)
        final, head = space.actions(model.final, hooks), space.actions(model.head, hooks)

        def run(step: Step) -> Results:
            outputs, results = len(step.outputs), Results()
            # The kernels trust these, and would write past their buffers.
            assert len(step.tokens) <= rows and outputs <= max_outputs(model, rows)
            space.describe(step)
            for action in body:
                action(len(step.tokens))
            if outputs:
                for action in final:
                    action(outputs)
                results.hidden = space.read("hidden", outputs)
            if "logits" in step.wants:
                for action in head:
                    action(outputs)
                results.logits = space.read("logits", outputs)
            return results

        return run
