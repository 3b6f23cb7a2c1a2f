"""Matrices on the GPU. Those that one dispatch multiplies by share a buffer."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass

from rwkv_web.arrays import Bytes
from rwkv_web.backends.webgpu.device import Arena, Buffer, Device, Span
from rwkv_web.backends.webgpu.layout import Place, RowLayout, layout_of
from rwkv_web.backends.webgpu.merging import Merger
from rwkv_web.formats.finite import check_finite
from rwkv_web.models.weights import Recipe

MAX_SEGMENTS = 8  # segments in one buffer
SLICE_BYTES = 8 << 20
WAIT_BYTES = 64 << 20  # a write is staged until the GPU has taken it, so wait after this much


@dataclass(frozen=True)
class Segment:
    """Some rows of a matrix. Past the binding limit, a matrix goes on in another buffer."""

    recipe: Recipe
    layout: RowLayout
    buffer: Buffer
    offset: int
    first_row: int
    rows: int

    @property
    def place(self) -> Place:
        return self.layout.place(self.offset, self.rows)

    def span(self, start: int, stop: int) -> Span:
        """Rows counted from the start of the matrix."""
        row_bytes = self.layout.row_bytes
        offset = self.offset + (start - self.first_row) * row_bytes
        return Span(self.buffer, offset, (stop - start) * row_bytes)

    def slices(self, most_rows: int | None = None) -> list[tuple[int, int]]:
        count = most_rows or SLICE_BYTES // self.layout.row_bytes
        count = max(count - count % self.layout.granule, self.layout.granule)
        last = self.first_row + self.rows
        return [(start, min(start + count, last)) for start in range(self.first_row, last, count)]

    async def read(self, device: Device, start: int, stop: int) -> Bytes:
        arranged = await device.run(reads=[self.span(start, stop)])
        return self.layout.restore(arranged.reshape(stop - start, -1))


class Pack:
    """The matrices of one dispatch: for each buffer, the segments in it."""

    def __init__(self, device: Device, recipes: Sequence[Recipe]) -> None:
        self.arena = Arena(device)
        self.parts: list[list[Segment]] = []
        waiting: list[tuple[Recipe, RowLayout, int, int, int]] = []
        used = 0

        def close_buffer() -> None:
            buffer = self.arena.buffer(used)
            self.parts.append([Segment(r, layout, buffer, *rest) for r, layout, *rest in waiting])
            waiting.clear()

        try:
            for recipe in recipes:
                layout, row = layout_of(recipe), 0
                while left := recipe.matrix.rows - row:
                    room = (device.binding_limit - used) // layout.row_bytes
                    rows = left if left <= room else room - room % layout.granule
                    if waiting and (rows == 0 or len(waiting) == MAX_SEGMENTS):
                        close_buffer()
                        used = 0
                        continue
                    rows = rows or min(left, layout.granule)  # too long: the arena will say so
                    waiting.append((recipe, layout, used, row, rows))
                    used, row = used + rows * layout.row_bytes, row + rows
            close_buffer()
        except BaseException:
            self.arena.free()
            raise

    @property
    def segments(self) -> list[Segment]:
        return [segment for part in self.parts for segment in part]

    @property
    def nbytes(self) -> int:
        return sum(buffer.size for buffer in self.arena.buffers)


class Filler:
    """Fills new packs, a slice at a time: from the GPU itself where it has the matrix already."""

    def __init__(
        self, device: Device, held: Mapping[Recipe, list[Segment]], advance: Callable[[int], object]
    ) -> None:
        self._device, self._held, self._advance = device, held, advance
        self._merger = Merger(device)
        self._unawaited = 0

    async def fill(self, segment: Segment) -> None:
        if segment.recipe in self._held:
            self._copy(segment)
            return
        as_stored = segment.recipe.verbatim and not segment.layout.format.in_strips
        async for size in self._upload(segment) if as_stored else self._merge(segment):
            self._advance(size)
            self._unawaited += size
            if self._unawaited >= WAIT_BYTES:
                self._unawaited = 0
                await self._device.run()

    def _copy(self, segment: Segment) -> None:
        for old in self._held[segment.recipe]:
            start = max(old.first_row, segment.first_row)
            stop = min(old.first_row + old.rows, segment.first_row + segment.rows)
            if start < stop:
                self._device.copy([(old.span(start, stop), segment.span(start, stop))])
        self._advance(segment.rows * segment.layout.row_bytes)

    async def _upload(self, segment: Segment) -> AsyncIterator[int]:
        base = segment.recipe.base
        for start, stop in segment.slices():
            stored = await base.read(start, stop)
            check_finite(stored, base.dtype, segment.recipe.matrix.name)
            target = segment.span(start, stop)
            self._device.write(target.buffer, target.offset, segment.layout.arrange(stored))
            yield target.size

    async def _merge(self, segment: Segment) -> AsyncIterator[int]:
        for start, stop in segment.slices(self._merger.most_rows(segment.recipe)):
            target = segment.span(start, stop)
            await self._merger.merge(segment.recipe, start, stop, target)
            yield target.size

    def close(self) -> None:
        self._merger.close()
