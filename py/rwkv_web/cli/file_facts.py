"""What `info` says of the files that go with a model: adapters and states."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from rwkv_web.checkpoint.adapters import open_adapter
from rwkv_web.checkpoint.tuned_states import MAX_VALUES, read_tuned_state
from rwkv_web.errors import FileError
from rwkv_web.runtime import State
from rwkv_web.serving.chat_states import unpack_chat_state
from rwkv_web.sources import Source

Facts = dict[str, Any]

_LAYER = re.compile(r"(?:blocks|layers)\.(\d+)\.")


async def adapter_facts(sources: Sequence[Source]) -> Facts:
    adapter = await open_adapter(list(sources))
    adapter.close()
    changes = adapter.changes
    pairs = changes.initial or changes.pairs  # PiSSA's joined pairs have twice the rank
    adapted = [*changes.pairs, *(change.name for change in changes.derived)]
    return {
        "kind": "adapter",
        "name": adapter.name,
        "file_bytes": sum(file.size for file in adapter.files),
        "container": adapter.container,
        "method": changes.method,
        "ranks": sorted({pair.up.shape[1] for pair in pairs.values()}),
        "alpha": adapter.alpha,
        "needs_alpha": adapter.alpha is None
        and any(p.alpha is None for p in changes.pairs.values()),
        "layers": len({match[1] for name in changes.names if (match := _LAYER.search(name))}),
        "adapts": _by_part(dict.fromkeys(adapted)),
        "replaces": _by_part(changes.whole),
        "warnings": adapter.warnings,
    }


async def tuned_state_facts(sources: Sequence[Source]) -> Facts:
    tensors = await read_tuned_state(list(sources))
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    return {"kind": "tuned state", **_sizes(sources[0], shapes)}


async def exported_state_facts(source: Source, of_chat: bool) -> Facts:
    if source.size > 4 * MAX_VALUES:
        raise FileError(f"{source.name} is larger than any state. It is damaged.")
    data, more = (await source.read(0, source.size)).tobytes(), {}
    if not of_chat:
        state = State.from_bytes(data)
    elif stored := unpack_chat_state(data):
        state, more = stored.entry.state, {"tokens": stored.entry.tokens}
    else:
        raise FileError(f"{source.name} is a chat state of a later version. Update rwkv-web.")
    sizes = _sizes(source, {name: part.shape for name, part in state.arrays.items()})
    kind = "chat state" if of_chat else "exported state"
    return {"kind": kind, **sizes, "version": state.version, **more}


def _sizes(source: Source, shapes: dict[str, tuple[int, ...]]) -> Facts:
    heads, size, _ = next((shape for shape in shapes.values() if len(shape) == 3), (0, 0, 0))
    return {
        "name": source.name,
        "file_bytes": source.size,
        "layers": len({match[1] for name in shapes if (match := _LAYER.search(name))}),
        "width": heads * size or math.prod(next(iter(shapes.values()), (0,))[-1:]),
        "heads": heads,
        "head_size": size,
        "holds": _by_part(shapes),
    }


def _by_part(names: Iterable[str]) -> dict[str, int]:
    """How many tensors there are of each name, whatever their layer."""
    return dict(Counter(_LAYER.split(name)[-1] for name in names))
