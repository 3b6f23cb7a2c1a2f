"""What `rwkv-web info` reports of adapters and states. For models it has `rwkv_web.inspect`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from rwkv_web.checkpoint.adapters import open_adapter
from rwkv_web.checkpoint.tuned_states import MAX_VALUES, open_tuned_state
from rwkv_web.errors import FileError
from rwkv_web.runtime import State
from rwkv_web.serving.chat_states import unpack_chat_state
from rwkv_web.sources import Source

Facts = dict[str, Any]  # the object that `info --json` prints

_LAYER = re.compile(r"(?:blocks|layers)\.(\d+)\.")


async def adapter_facts(sources: Sequence[Source], layout: str | None) -> Facts:
    adapter = await open_adapter(list(sources), layout=layout)
    adapter.close()
    changes = adapter.changes
    trained_pairs = changes.initial or changes.pairs  # PiSSA's joined pairs have twice the rank
    adapted = dict.fromkeys([*changes.pairs, *(change.name for change in changes.derived)])
    has_pair_without_alpha = any(pair.alpha is None for pair in changes.pairs.values())
    return {
        "kind": "adapter",
        "name": adapter.name,
        "file_bytes": sum(file.size for file in adapter.files),
        "container": adapter.container,
        "method": changes.method,
        "ranks": sorted({pair.up.shape[1] for pair in trained_pairs.values()}),
        "alpha": adapter.alpha,
        "needs_alpha": adapter.alpha is None and has_pair_without_alpha,
        "layers": _count_layers(changes.names),
        "adapts": _count_by_name(adapted),
        "replaces": _count_by_name(changes.whole),
        "warnings": adapter.warnings,
    }


async def tuned_state_facts(sources: Sequence[Source], layout: str | None) -> Facts:
    # The sizes are the same either way round, so an open layout need not be asked for.
    state = await open_tuned_state(list(sources), layout=layout or "canonical")
    shapes = {name: tensor.shape for name, tensor in state.tensors.items()}
    return {"kind": "tuned state", **_state_sizes(sources[0], shapes)}


async def exported_state_facts(source: Source, is_chat_state: bool) -> Facts:
    """The facts of a file from `State.to_bytes` or from `export_chat_state`."""
    if source.size > 4 * MAX_VALUES:  # of f32
        raise FileError(
            f"{source.name} is larger than any state. It is damaged.",
            reason="damaged",
            file=source.name,
        )
    data = (await source.read(0, source.size)).tobytes()
    if not is_chat_state:
        return {"kind": "exported state", **_state_facts(source, State.from_bytes(data))}

    stored = unpack_chat_state(data)
    if stored is None:
        raise FileError(f"{source.name} is a chat state of a later version. Update rwkv-web.")
    facts = _state_facts(source, stored.entry.state)
    return {"kind": "chat state", **facts, "tokens": stored.entry.tokens}


def _state_facts(source: Source, state: State) -> Facts:
    shapes = {name: array.shape for name, array in state.arrays.items()}
    return {**_state_sizes(source, shapes), "version": state.version}


def _state_sizes(source: Source, shapes: dict[str, tuple[int, ...]]) -> Facts:
    """The sizes of the model that a state is for, from the shapes of its tensors."""
    matrix_shapes = [shape for shape in shapes.values() if len(shape) == 3]
    if matrix_shapes:
        heads, head_size, _ = matrix_shapes[0]
        width = heads * head_size
    else:  # RWKV-4's state, or shifts alone
        heads = 0
        head_size = 0
        width = max((shape[-1] for shape in shapes.values() if shape), default=0)
    return {
        "name": source.name,
        "file_bytes": source.size,
        "layers": _count_layers(shapes),
        "width": width,
        "heads": heads,
        "head_size": head_size,
        "holds": _count_by_name(shapes),
    }


def _count_layers(names: Iterable[str]) -> int:
    return len({layer for name in names for layer in _LAYER.findall(name)})


def _count_by_name(names: Iterable[str]) -> dict[str, int]:
    """How many tensors there are of each name, whatever their layer."""
    return dict(Counter(_LAYER.split(name)[-1] for name in names))
