"""Loads a model's matrices onto the GPU, a slice at a time, reusing those that are there."""

from collections.abc import Sequence
from contextlib import ExitStack

from rwkv_web.arrays import Bytes
from rwkv_web.backends.base import Progress
from rwkv_web.backends.webgpu.device.base import Arena, Device, Span
from rwkv_web.backends.webgpu.weights.merging import Merger
from rwkv_web.backends.webgpu.weights.packs import GpuWeights, Pack, Segment, allocate_segments
from rwkv_web.formats.finite import check_finite
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import MatrixSlice, ReadSlice, Recipe, Weights, read_slices_ahead

WAIT_BYTES = 64 << 20  # a write is staged until the GPU has taken it, so wait after this much


async def upload_weights(
    device: Device,
    model: Model,
    weights: Weights,
    groups: Sequence[Sequence[Matrix]],
    previous: GpuWeights,
    progress: Progress,
) -> GpuWeights:
    """The model's weights on the GPU. `groups` lists the matrices that should share a buffer.

    The result shares those packs of `previous` in which nothing has changed.
    """
    recipes = {recipe.matrix: recipe for recipe in weights.recipes(model)}
    reused = [
        pack
        for pack in previous.packs
        if all(recipes.get(each.recipe.matrix) == each.recipe for each in pack.segments)
    ]
    placed = {segment.recipe.matrix for pack in reused for segment in pack.segments}
    with ExitStack() as undo:
        fresh = []
        for group in groups:
            missing = [matrix for matrix in group if matrix not in placed]
            if missing:
                arena = Arena(device)
                undo.callback(arena.free)
                fresh.append(Pack(arena, allocate_segments(arena, [recipes[m] for m in missing])))
        await device.run()  # a model that does not fit fails here, before anything is read
        await _Uploader(device, previous, progress).fill(fresh)
        vectors = await weights.vectors(model)
        undo.pop_all()
    return GpuWeights(reused + fresh, vectors)


def _needs_merger(segment: Segment) -> bool:
    """Whether the GPU has to work on the rows. Otherwise they are written where they belong."""
    return not segment.recipe.verbatim or segment.layout.format.in_strips


class _Uploader:
    """Fills the GPU's packs with their weights, and reports its progress."""

    """Fills new packs: from the file, or from the packs of the model before."""

    def __init__(self, device: Device, previous: GpuWeights, progress: Progress) -> None:
        self._device = device
        self._previous = previous
        self._progress = progress
        self._merger = Merger(device)
        self._done = 0
        self._total = 0
        self._staged = 0  # bytes that were written since the last wait

    async def fill(self, packs: Sequence[Pack]) -> None:
        self._total = sum(pack.arena.nbytes for pack in packs)
        segments = [segment for pack in packs for segment in pack.segments]
        plan = [matrix_slice for segment in segments for matrix_slice in self._slices(segment)]
        try:
            async with read_slices_ahead(plan) as ahead:
                for segment in segments:
                    await self._fill_segment(segment, ahead.read)
            await self._device.run()
        finally:
            self._merger.close()

    def _unchanged(self, recipe: Recipe) -> list[Segment]:
        """The segments that hold this matrix already, if any do."""
        old_segments = self._previous.segments.get(recipe.matrix, [])
        return [old for old in old_segments if old.recipe == recipe]

    def _slices(self, segment: Segment) -> list[MatrixSlice]:
        """What has to be read of the file to fill a segment."""
        recipe = segment.recipe
        if self._unchanged(recipe):
            return []
        most_rows = self._merger.most_rows(recipe) if _needs_merger(segment) else None
        return [MatrixSlice(recipe, start, stop) for start, stop in segment.slices(most_rows)]

    async def _fill_segment(self, segment: Segment, read: ReadSlice) -> None:
        recipe = segment.recipe
        old_segments = self._unchanged(recipe)
        if old_segments:
            self._copy(old_segments, segment)
        for matrix_slice in self._slices(segment):
            start, stop = matrix_slice.start, matrix_slice.stop
            target = segment.span(start, stop)
            if _needs_merger(segment):
                await self._merger.merge(recipe, start, stop, target, read)
            else:
                self._write(segment, await read(matrix_slice), target)
            await self._written(target)

    def _copy(self, old_segments: list[Segment], segment: Segment) -> None:
        for old in old_segments:
            start = max(old.first_row, segment.first_row)
            stop = min(old.end_row, segment.end_row)
            if start < stop:
                self._device.copy([(old.span(start, stop), segment.span(start, stop))])
        self._advance(segment.rows * segment.layout.row_bytes)

    def _write(self, segment: Segment, stored: Bytes, target: Span) -> None:
        check_finite(stored, segment.recipe.dtype, segment.recipe.matrix.name)
        self._device.write(target.buffer, target.offset, segment.layout.arrange(stored))

    async def _written(self, target: Span) -> None:
        self._advance(target.size)
        self._staged += target.size
        if self._staged >= WAIT_BYTES:
            self._staged = 0
            await self._device.run()

    def _advance(self, size: int) -> None:
        self._done += size
        self._progress("weights", self._done, self._total)
