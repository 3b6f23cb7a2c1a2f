"""Runs a model on the WebAssembly kernels."""

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Results, Step, max_outputs
from rwkv_web.backends.cpu.kernels import Held, StepFunction
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.wasm.heap import HeapArray
from rwkv_web.backends.cpu.wasm.library import Library
from rwkv_web.backends.cpu.wasm.packing import pack, rescale_halves
from rwkv_web.backends.cpu.wasm.workspace import Workspace
from rwkv_web.backends.machine import Machine, Plan
from rwkv_web.models.model import Model
from rwkv_web.models.weights import Recipe

# A stop request is only seen between steps. A desktop core does this many in a fifth of a second.
STEP_MULTIPLICATIONS = 6 * 10**9
FEWEST_TOKENS = 16  # enough to pay for unpacking the weights


class WasmKernels:
    def __init__(self, library: Library) -> None:
        self._library, self.threads = library, library.threads
        self.name = library.name + f", {self.threads} threads" * (self.threads > 1)

    def hold(self, values: Floats) -> HeapArray:
        return self._library.heap.hold(values)

    def max_tokens(self, model: Model) -> int:
        most, tile = map(self._library.symbol, ("batch_tokens", "tile_tokens"))
        affordable = STEP_MULTIPLICATIONS * self.threads // model.multiplications
        return min(most, max(FEWEST_TOKENS, affordable // tile * tile))

    async def load_matrix(self, recipe: Recipe) -> PackedMatrix:
        return await pack(self._library, recipe)

    def stored(self, recipe: Recipe, matrix: PackedMatrix, start: int, stop: int) -> Bytes:
        rows: HeapArray = matrix.data[start:stop]
        if matrix.scale == recipe.scale:
            return rows.copy()
        lowered = self._library.heap.empty(rows.shape, np.uint8)
        rescale_halves(self._library, rows, matrix.scale / recipe.scale, lowered)
        return lowered.copy()

    def program(self, model: Model, held: Held) -> StepFunction:
        most = self.max_tokens(model)
        space = Workspace(self._library, held, model, most, max_outputs(model, most))
        body, final, head = (list(space.actions(part)) for part in model.parts)

        def run(step: Step) -> Results:
            outputs, results = len(step.outputs), Results()
            # The kernels trust these, and would write past their buffers.
            assert len(step.tokens) <= most and outputs <= max_outputs(model, most)
            space.describe(step)
            for action in body:
                action(len(step.tokens))
            if outputs:
                for action in final:
                    action(outputs)
                results.hidden = space.read(model.hidden, outputs)
            if "logits" in step.wants:
                for action in head:
                    action(outputs)
                results.logits = space.read(model.logits, outputs)
            return results

        return run

    def machine(self, plan: Plan, held: Held, tokens: int) -> Machine:
        from rwkv_web.backends.cpu.wasm.machine import WasmMachine

        return WasmMachine(self._library, held, plan, tokens)

    def close(self) -> None:
        self._library.close()
