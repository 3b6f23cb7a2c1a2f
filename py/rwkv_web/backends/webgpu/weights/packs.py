"""Where matrices lie on the GPU. Those of one dispatch share a buffer, to spare bindings."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.webgpu.device.base import Arena, Buffer, Device, Span
from rwkv_web.backends.webgpu.shaders.layouts import Place, RowLayout, layout_of
from rwkv_web.models.parameters import Matrix, Vector
from rwkv_web.models.weights import Recipe

SLICE_BYTES = 8 << 20  # moved to or from the GPU at a time, so that Python's heap stays small


@dataclass(frozen=True)
class Segment:
    """Consecutive rows of a matrix, in one buffer. A matrix over the binding limit has several."""

    recipe: Recipe
    layout: RowLayout
    buffer: Buffer
    offset: int  # in bytes
    first_row: int
    rows: int

    @property
    def end_row(self) -> int:
        return self.first_row + self.rows

    @property
    def weights(self) -> int:
        return self.rows * self.layout.columns

    @property
    def place(self) -> Place:
        return self.layout.place(self.offset, self.rows)

    def span(self, start: int, stop: int) -> Span:
        """The bytes of some rows, which are counted from the start of the matrix."""
        row_bytes = self.layout.row_bytes
        offset = self.offset + (start - self.first_row) * row_bytes
        return Span(self.buffer, offset, (stop - start) * row_bytes)

    def slices(self, most_rows: int | None = None) -> list[tuple[int, int]]:
        """Its rows as ranges (start, stop), by default of `SLICE_BYTES` each."""
        count = most_rows or SLICE_BYTES // self.layout.row_bytes
        count = max(count - count % self.layout.granule, self.layout.granule)
        starts = range(self.first_row, self.end_row, count)
        return [(start, min(start + count, self.end_row)) for start in starts]

    def split(self, most_rows: int) -> list["Segment"]:
        """The same rows as shorter segments."""
        return [
            replace(self, offset=self.span(start, stop).offset, first_row=start, rows=stop - start)
            for start, stop in self.slices(most_rows)
        ]

    async def read(self, device: Device, start: int, stop: int) -> Bytes:
        """Some rows, laid out as a file has them."""
        arranged = await device.run(reads=[self.span(start, stop)])
        return self.layout.restore(arranged.reshape(stop - start, -1))


def allocate_segments(arena: Arena, recipes: Sequence[Recipe]) -> list[Segment]:
    """Room for these matrices, end to end in as few buffers as the binding limit allows."""
    segments: list[Segment] = []
    waiting: list[tuple[Recipe, RowLayout, int, int, int]] = []  # segments, but for their buffer
    used = 0

    def close_buffer() -> None:
        nonlocal used
        buffer = arena.buffer(used)
        for recipe, layout, offset, first_row, rows in waiting:
            segments.append(Segment(recipe, layout, buffer, offset, first_row, rows))
        waiting.clear()
        used = 0

    for recipe in recipes:
        layout = layout_of(recipe)
        row = 0
        while row < recipe.matrix.rows:
            left = recipe.matrix.rows - row
            room = (arena.device.binding_limit - used) // layout.row_bytes
            rows = left if left <= room else room - room % layout.granule
            if rows <= 0 and waiting:
                close_buffer()
                continue
            if rows <= 0:  # even the fewest rows are too large, which the arena will report
                rows = min(left, layout.granule)
            waiting.append((recipe, layout, used, row, rows))
            used += rows * layout.row_bytes
            row += rows
    if waiting:
        close_buffer()
    return segments


def by_matrix(segments: Iterable[Segment]) -> dict[Matrix, list[Segment]]:
    grouped = defaultdict(list)
    for segment in segments:
        grouped[segment.recipe.matrix].append(segment)
    return dict(grouped)


@dataclass(frozen=True, eq=False)
class Pack:
    """The matrices of one dispatch, in buffers that are reused or freed together."""

    arena: Arena
    segments: list[Segment]


@dataclass(frozen=True)
class GpuWeights:
    """A model's weights. Its vectors stay on the host, and each dispatch copies its own."""

    packs: Sequence[Pack] = ()
    vectors: Mapping[Vector, Floats] = field(default_factory=dict)

    @cached_property
    def segments(self) -> dict[Matrix, list[Segment]]:
        return by_matrix(segment for pack in self.packs for segment in pack.segments)

    @property
    def matrix_bytes(self) -> int:
        return sum(pack.arena.nbytes for pack in self.packs)

    @property
    def nbytes(self) -> int:
        return self.matrix_bytes + sum(vector.nbytes for vector in self.vectors.values())

    def free(self, keeping: "GpuWeights | None" = None) -> None:
        """Free every pack, except those that `keeping` shares."""
        shared = set(keeping.packs if keeping else ())
        for pack in self.packs:
            if pack not in shared:
                pack.arena.free()
