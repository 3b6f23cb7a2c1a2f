"""The host's side of the draft kernels, which predict what the sampler will draw."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Draft
from rwkv_web.backends.webgpu.compiler.accessors import KernelOperands, kernel_dispatch
from rwkv_web.backends.webgpu.compiler.dispatch import Counted, Dispatch, Grid
from rwkv_web.backends.webgpu.compiler.lowering import Work
from rwkv_web.backends.webgpu.device.base import UNIFORM
from rwkv_web.backends.webgpu.executor import ExtraKernel, GpuExecutor
from rwkv_web.backends.webgpu.shaders.rounding import divide_up
from rwkv_web.backends.webgpu.shaders.shapes import DraftShape
from rwkv_web.backends.webgpu.shaders.templates import struct_bytes, struct_type
from rwkv_web.text.sampling import DEEPEST, HASH, SORT_LIMIT, UNIT, LogitSummary, Sampler

MAX_BURST_STEPS = 32
UNSEEN = -1  # in place of the count of a token that the reply does not have yet
LOWEST_BIAS = -1e30  # for a banned token, since WGSL has no infinity
WORD_BITS = 32
BINS = 256  # of a histogram
LEVELS = 3  # of histograms, for each of top-k and top-p
PHASES = 4 + 2 * LEVELS  # dispatches of the spread kernel

SETTINGS = struct_type("Settings", "include/sampling", alignment=4)
DRAFT = struct_type("Draft", "include/sampling", alignment=4)
TALLY = struct_type("Tally", "include/sampling", alignment=4)
PROGRESS = struct_type("Progress", "draft_spread", "include/sampling", alignment=4)
PHASE = struct_type("Phase", "draft_spread")


class Drafter:
    """A draft kernel on an executor's logits. Its buffers are freed with that executor's."""

    def __init__(self, executor: GpuExecutor, shape: DraftShape | None = None) -> None:
        """Without `shape`, it has the executor's."""
        arena = executor.arena
        _, outputs, slots = executor.capacity
        self._device = executor.device
        self._vocab = executor.model.logits.width
        self._mask_words = divide_up(self._vocab, WORD_BITS)
        self._buffers = {
            "slot_settings": arena.buffer(slots * SETTINGS.itemsize),
            "adjustments": arena.buffer(slots * 8 * self._vocab),
            "masks": arena.buffer(slots * 4 * (1 + self._mask_words)),
            "last_drafts": executor.resources.last_drafts,
            "random": arena.buffer(outputs * 4 * (1 + MAX_BURST_STEPS)),
            "drafts": arena.buffer(outputs * DRAFT.itemsize),
        }
        groups = (shape or executor.shapes.draft).groups
        if groups == 1:
            self.dispatches = [self._dispatch(executor, "draft", groups)]
        else:
            self.dispatches = self._spread_dispatches(executor, groups)
        self.shader = self.dispatches[0].shader
        work = Work(None, Counted.OUTPUTS, {"one": self.dispatches})
        self.kernel = ExtraKernel(work, self._buffers["drafts"], DRAFT.itemsize)

    def _dispatch(self, executor: GpuExecutor, file: str, groups: int) -> Dispatch:
        return kernel_dispatch(
            file,
            executor.resources,
            KernelOperands({"logits": executor.model.logits}, buffers=self._buffers),
            Grid(groups, Counted.OUTPUTS),
            WIDTH=self._vocab,
            THREADS=executor.shapes.norm_side**2,
            GROUPS=groups,
            BINS=BINS,
            LEVELS=LEVELS,
            PHASES=PHASES,
            MASK_WORDS=self._mask_words,
            LOWEST_BIAS=LOWEST_BIAS,
            MAX_BURST_STEPS=MAX_BURST_STEPS,
            DEEPEST=DEEPEST,
            SORT_LIMIT=SORT_LIMIT,
            UNIT=UNIT,
            HASH=HASH,
        )

    def _spread_dispatches(self, executor: GpuExecutor, groups: int) -> list[Dispatch]:
        """The same shader for each phase, which a uniform names."""
        scratch_bytes = PHASES * (PROGRESS.itemsize + 4 * BINS) + groups * TALLY.itemsize
        self._buffers["scratch"] = executor.arena.buffer(executor.capacity.outputs * scratch_bytes)
        common = self._dispatch(executor, "draft_spread", groups)
        dispatches = []
        for index in range(PHASES):
            phase = executor.arena.holding(struct_bytes(PHASE, index=index), UNIFORM)
            dispatches.append(common._replace(buffers={**common.buffers, "phase": phase}))
        return dispatches

    def follow(self, slot: int, sampler: Sampler, token: int) -> None:
        """Draft for this sampler from now on, with no mask. `token` stands as the last draft."""
        names = SETTINGS.names or ()
        settings = {name: min(getattr(sampler.settings, name), DEEPEST) for name in names}
        adjustments = np.zeros((self._vocab, 2), np.float32)
        biases, counts = adjustments.T
        biases[sampler.biased] = np.maximum(sampler.bias, LOWEST_BIAS)
        counts[:] = UNSEEN
        counts[sampler.seen] = sampler.counts
        packed = np.frombuffer(struct_bytes(SETTINGS, **settings), np.uint8)
        self._write("slot_settings", slot, packed)
        self._write("adjustments", slot, adjustments)
        self._write("last_drafts", slot, np.array([token], np.uint32))
        self._write("masks", slot, np.zeros(1 + self._mask_words, np.uint32))

    def set_mask(self, slot: int, allowed: NDArray[np.bool_]) -> None:
        """Draft only these ids in every later submit. Those past the end are not allowed."""
        forbidden = np.ones(WORD_BITS * self._mask_words, np.bool_)
        forbidden[: len(allowed)] = ~allowed
        is_wide = np.array([np.count_nonzero(allowed) > SORT_LIMIT], np.uint32)
        words = np.packbits(forbidden, bitorder="little").view(np.uint32)
        self._write("masks", slot, np.concatenate([is_wide, words]))

    def set_random_numbers(self, by_output: Mapping[int, NDArray[np.uint32]]) -> None:
        """Give each output the sampler's random number for each step of the next submit."""
        table = np.zeros((max(by_output) + 1, 1 + MAX_BURST_STEPS), np.uint32)
        for output, numbers in by_output.items():
            table[output, 1 : 1 + len(numbers)] = numbers  # column 0 counts those that are used
        self._write("random", 0, table)

    def _write(self, name: str, index: int, data: NDArray[np.generic]) -> None:
        self._device.write(self._buffers[name], index * data.nbytes, data)


def read_drafts(data: Bytes, logits: Floats) -> list[Draft]:
    """One step's drafts, by output, from the kernel's results and the logits that it read."""
    found = zip(logits, data.view(DRAFT).tolist(), strict=True)
    return [Draft(row, token, LogitSummary(depth, mass)) for row, (token, depth, mass) in found]
