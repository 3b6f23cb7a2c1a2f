"""The host's side of wgsl/shortlist.wgsl."""

import numpy as np

from rwkv_web.arrays import Bytes
from rwkv_web.backends.base import Ids, Shortlist, Step
from rwkv_web.backends.webgpu.device import Span
from rwkv_web.backends.webgpu.dispatch import OUTPUTS, Resources
from rwkv_web.backends.webgpu.kernels import dispatch
from rwkv_web.models.graph import Value

CAPACITY = 512
ASKED_BYTES = 4 * (1 + CAPACITY)
LIST_BYTES = 4 * (3 + 3 * CAPACITY)
NO_IDS = np.zeros(0, np.int32)


class Shortlister:
    def __init__(self, resources: Resources, logits: Value, slots: int, outputs: int) -> None:
        arena = resources.arena
        self._device = arena.device
        self._width = logits.width
        self._asked = arena.buffer(outputs * ASKED_BYTES)
        self._written: dict[int, bytes] = {}  # what `_asked` holds, by output
        self._lists = arena.buffer(outputs * LIST_BYTES)
        self._kept = arena.buffer(slots * 4 * self._width)
        self.dispatch = dispatch(
            "shortlist",
            resources,
            1,
            OUTPUTS,
            {"logits": logits},
            {},
            {"asked": self._asked, "lists": self._lists, "kept": self._kept},
            WIDTH=self._width,
            THREADS=resources.shapes.norm_side**2,
            CAPACITY=CAPACITY,
        )

    def ask(self, step: Step) -> None:
        for output, ids in step.listed.items():
            if 0 < len(ids) <= CAPACITY and self._written.get(output) != ids.tobytes():
                self._written[output] = ids.tobytes()
                words = np.concatenate([[len(ids)], ids], dtype=np.int32)
                self._device.write(self._asked, output * ASKED_BYTES, words)

    def lists(self, outputs: int) -> Span:
        return Span(self._lists, 0, outputs * LIST_BYTES)

    def kept(self, slot: int, slots: int = 1) -> Span:
        return Span(self._kept, 4 * self._width * slot, 4 * self._width * slots)


def parse_lists(data: Bytes, step: Step) -> list[Shortlist | None]:
    lists = data.view(np.int32).reshape(len(step.outputs), -1)
    return [_parse(words, step.listed.get(output, NO_IDS)) for output, words in enumerate(lists)]


def _parse(words: Ids, asked: Ids) -> Shortlist | None:
    count = int(words[0])
    if not 0 < count <= CAPACITY or len(asked) > CAPACITY:
        return None
    floats = words.view(np.float32)
    rest_max, rest_mass = floats[1:3].tolist()
    ids, logits = words[3 : 3 + count], floats[3 + CAPACITY : 3 + CAPACITY + count]
    if len(asked):
        theirs = floats[3 + 2 * CAPACITY :][: len(asked)]
        unlisted = theirs <= rest_max
        moved = float(np.exp(theirs[unlisted] - logits.max()).sum())
        rest_mass = max(rest_mass - moved, 0.0)
        ids = np.concatenate([ids, asked[unlisted]])
        logits = np.concatenate([logits, theirs[unlisted]])
    return Shortlist(ids, logits, rest_max, rest_mass)
