"""Copies of sequences' states on the GPU, to which speculative decoding can roll back."""

from collections.abc import Callable

from rwkv_web.backends.webgpu.device.base import Arena, Span
from rwkv_web.backends.webgpu.executor import GpuExecutor

Key = tuple[int, int]  # a slot, and which of its snapshots


class Snapshots:
    """Each slot has two, numbered 0 and 1, because two bursts are in flight at a time."""

    def __init__(self, executor: GpuExecutor) -> None:
        self._executor = executor
        self._arena = Arena(executor.device)
        self._spans: dict[Key, list[Span]] = {}  # one for each memory
        self._savers: dict[Key, Callable[[], object]] = {}  # prepared once: they run every burst

    def move_to(self, executor: GpuExecutor) -> None:
        """Follow the states into another executor."""
        self._executor = executor
        self._savers.clear()

    def save(self, slot: int, number: int) -> None:
        if (slot, number) not in self._savers:
            self._savers[slot, number] = self._executor.device.copier(self._pairs(slot, number))
        self._savers[slot, number]()

    def restore(self, slot: int, number: int) -> None:
        device = self._executor.device
        device.copy([(saved, live) for live, saved in self._pairs(slot, number)])
        device.counts["rollbacks"] += 1

    def free(self) -> None:
        self._savers.clear()
        self._arena.free()

    def _pairs(self, slot: int, number: int) -> list[tuple[Span, Span]]:
        """Each of a slot's memories, and its place in the snapshot."""
        live = [self._executor.memory_span(each, slot) for each in self._executor.model.memories]
        if (slot, number) not in self._spans:
            buffer = self._arena.buffer(sum(span.size for span in live), usage=0)
            saved = []
            offset = 0
            for span in live:
                saved.append(Span(buffer, offset, span.size))
                offset += span.size
            self._spans[slot, number] = saved
        return list(zip(live, self._spans[slot, number], strict=True))
