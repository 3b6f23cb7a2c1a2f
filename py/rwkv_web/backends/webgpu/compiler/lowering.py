"""Lowering: the dispatches of each group of fused stages, and of each hook."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rwkv_web.backends.webgpu.compiler.dispatch import Counted, Dispatch, Resources
from rwkv_web.backends.webgpu.compiler.fusion import Fused
from rwkv_web.backends.webgpu.compiler.products import Products
from rwkv_web.backends.webgpu.compiler.products_back import lower_product_back
from rwkv_web.backends.webgpu.compiler.stages import lower_hook, lower_stages
from rwkv_web.backends.webgpu.device.base import Device
from rwkv_web.backends.webgpu.shaders.shapes import HeadShape, Shapes, Size
from rwkv_web.models.launch import Launch
from rwkv_web.models.mixer import Point

BoundDispatch = tuple[Dispatch, tuple[Any, Any]]  # with its pipeline and its bind group


@dataclass(eq=False)
class Work:
    """The dispatches of some fused stages, or of a hook.

    Products and matrix recurrences have a list for each size of step. Everything else has one,
    under "one". A hook in Python has none: the step pauses for it, at the price of a submit and a
    read-back.
    """

    source: Fused | Point | None  # None for a kernel that is no part of the graph
    counted: Counted
    dispatches: dict[Size, list[Dispatch]]
    products: Products | None = None
    _bound: dict[Size, list[BoundDispatch]] = field(default_factory=dict)

    def bound(self, device: Device, size: Size) -> list[BoundDispatch]:
        """The dispatches for a step of this size. They are bound when they are first asked for."""
        if size not in self.dispatches:
            (size,) = self.dispatches  # one list serves every size
        if size not in self._bound:
            self._bound[size] = [
                (each, device.bind(each.shader, each.buffers)) for each in self.dispatches[size]
            ]
        return self._bound[size]

    def in_other_shapes(self, resources: Resources, shapes: Shapes, size: Size) -> list[Dispatch]:
        """The same work, lowered again with tile shapes that are on trial."""
        if self.products:
            return self.products.dispatches(shapes, size)
        assert isinstance(self.source, Fused)
        return lower_stages(self.source, replace(resources, shapes=shapes), self.counted, size)


def lower(
    source: Fused | Point, resources: Resources, counted: Counted, sizes: Sequence[Size]
) -> Work:
    """Turn a fused group of stages, or a hook's point, into its dispatches.

    `sizes` are the sizes of step that products and recurrences get shapes for.
    """
    if isinstance(source, Point):
        if source.hook.wgsl is None:
            return Work(source, counted, {})
        return Work(source, counted, {"one": [lower_hook(source, resources, counted)]})

    launches = [kernel.launch for kernel in source.lead.kind.kernels]
    if launches == [Launch.MATRIX]:
        products = Products(source, resources, counted)
        by_size = {size: products.dispatches(resources.shapes, size) for size in sizes}
        return Work(source, counted, by_size, products)
    if Launch.SCAN_PER_HEAD in launches:
        return Work(source, counted, _lower_recurrence(source, resources, counted, sizes))
    if launches == [Launch.MATRIX_TRANSPOSED]:
        return Work(source, counted, {"one": lower_product_back(source.lead, resources, counted)})
    return Work(source, counted, {"one": lower_stages(source, resources, counted)})


def _lower_recurrence(
    fused: Fused, resources: Resources, counted: Counted, sizes: Sequence[Size]
) -> dict[Size, list[Dispatch]]:
    """The dispatches for each size of step. Sizes that have the same shape share them."""
    by_shape: dict[HeadShape, list[Dispatch]] = {}
    by_size = {}
    for size in sizes:
        shape = resources.shapes.head_of(size)
        if shape not in by_shape:
            by_shape[shape] = lower_stages(fused, resources, counted, size)
        by_size[size] = by_shape[shape]
    return by_size
