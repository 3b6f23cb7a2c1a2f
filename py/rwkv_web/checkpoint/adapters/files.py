"""Opens an adapter as RWKV-LM-LoRA, RWKV-PEFT, peft or web-rwkv wrote it. No base is needed."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from rwkv_web.checkpoint.adapters import peft
from rwkv_web.checkpoint.dialects import web_rwkv
from rwkv_web.checkpoint.dialects.blinkdl import unwrapped
from rwkv_web.errors import FileError
from rwkv_web.formats import Container, Tensor, open_container
from rwkv_web.formats.dtypes import F64
from rwkv_web.formats.files import read_json
from rwkv_web.sources import Source, open_sources

SLICE_BYTES = 8 << 20
CONFIG_BYTES = 1 << 20  # a larger file is not searched for peft's keys

# peft leaves the adapter's name in the keys of a raw state_dict.
_FACTOR = re.compile(
    r"(?P<module>.+)\.(lora_(?P<table>embedding_)?(?P<side>[AB])(\.(?!bias$)\w+)?(\.weight)?"
    r"|lora\.(?P<index>[01]))"
)
_PEFT_STEPS = re.compile(r"\.(base_layer|modules_to_save(\.\w+)?)(?=\.\w+$)")
_PEFT_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_OTHER_MATHS = {
    "DoRA": r"lora_magnitude_vector|\.(lora_M|dora_scale)$",
    "PiSSA": r"init_lora_[AB]$",
    "DiSHA (Bone)": r"(disha|gbmm|bone_block)$",
}


@dataclass(frozen=True)
class Pair:
    """The change `up · down` to a matrix, before it is scaled by alpha / divisor."""

    up: Tensor  # [rows, rank]
    down: Tensor  # [rank, columns]
    divisor: float
    alpha: float | None = None  # where the config gives this module its own


@dataclass(eq=False)
class Adapter:
    """Tensors go by their base's names, in the adapter's dialect. Files stay open until `close`."""

    name: str
    container: str
    pairs: dict[str, Pair] = field(repr=False)
    whole: dict[str, Tensor] = field(repr=False)
    alpha: float | None  # from its config
    converter: str | None  # which of web-rwkv's wrote it, where its pairs show that
    digest: str  # of every byte of the weights, and of the config
    sources: list[Source] = field(repr=False)

    def close(self) -> None:
        for source in self.sources:
            source.close()


async def open_adapter(what: object) -> Adapter:
    """Open a path, folder, URL, bytes or Blob, or a list of them."""
    sources = await open_sources(what)
    try:
        # A trainer's folder also holds its optimiser and its arguments, in the same formats.
        usual = [s for name in _PEFT_WEIGHTS for s in sources if s.name.lower() == name]
        container = await open_container(usual[:1] or sources)
        others = [source for source in sources if source not in container.files]
        sources = container.files + others
        found = await _find_config(others)
        if not found and usual and (found := await usual[0].sibling(peft.NAME)):
            sources.append(found)
        config = peft.read_config(await read_json(found) if found else {}, container.name)
        pairs, whole, converter = _sorted_out(container, config)
        digest = await _digest(container.files, config)
    except BaseException:
        for source in sources:
            source.close()
        raise
    name, kind = container.name, container.format
    return Adapter(name, kind, pairs, whole, config.alpha, converter, digest, sources)


async def _find_config(sources: list[Source]) -> Source | None:
    for source in sources:
        if source.name.lower() == peft.NAME:
            return source
    for source in sources:  # a Blob has no name, and a second download gets another
        if source.size <= CONFIG_BYTES:
            text = (await source.read(0, source.size)).tobytes()
            if b'"peft_type"' in text and not source.name.lower().endswith(".md"):
                return source
    return None


def _sorted_out(
    container: Container, config: peft.Config
) -> tuple[dict[str, Pair], dict[str, Tensor], str | None]:
    file = container.name
    for method, mark in _OTHER_MATHS.items():
        if any(re.search(mark, name) for name in container.tensors):
            raise peft.other_maths(file, method)

    halves: dict[str, dict[str, Tensor]] = {}
    whole: dict[str, Tensor] = {}
    tables, numbered = set(), set()
    for stored, tensor in container.tensors.items():
        if match := _FACTOR.fullmatch(stored):
            module = match["module"].removeprefix("base_model.model.")
            place, key = halves.setdefault(module, {}), match["side"] or "AB"[int(match["index"])]
            if match["table"]:
                tables.add(module)
            if match["index"]:
                numbered.add(module)
        elif ".original_module." in stored:  # peft's frozen copy of a module that it replaces
            continue
        else:
            place, key = whole, unwrapped(_PEFT_STEPS.sub("", stored))
        if key in place:
            raise FileError(f"{file} holds the tensor {stored:.100} twice, under two names.")
        place[key] = tensor.widened() if tensor.dtype == F64 else tensor

    _check_halves(halves, file)
    converter = _converter([halves[module] for module in numbered])
    pairs = {}
    for module, half in halves.items():
        turned = module in numbered and converter == web_rwkv.CURRENT
        up, down = half["B"], half["A"].T if turned else half["A"]
        rank = _rank(up, down, module, config, file)
        if module in tables:
            up, down = down.T, up.T
        divisor = rank**0.5 if config.rank_stabilised else rank
        alpha = peft.for_module(config.alphas, module)
        pairs[unwrapped(f"{module}.weight")] = Pair(up, down, divisor, alpha)
    if not pairs and whole and all(name.endswith("time_state") for name in whole):
        raise FileError(f"{file} is a tuned state, not a LoRA adapter. Give it as `state`.")
    return pairs, whole, converter


def _check_halves(halves: Mapping[str, Mapping[str, Tensor]], file: str) -> None:
    for module, half in halves.items():
        for side in {"A", "B"} - half.keys():
            raise FileError(
                f"{file} has half a pair: {module:.100} lacks its lora_{side}. The file is "
                "damaged or incomplete."
            )
        for tensor in half.values():
            if tensor.ndim != 2 or not tensor.size or tensor.dtype.decoder is None:
                raise FileError(
                    f"In {file}, a factor of {module:.100} is {tensor.dtype.name} of the shape "
                    f"{list(tensor.shape)}, not a matrix of floats. The file is damaged."
                )


def _converter(halves: list[dict[str, Tensor]]) -> str | None:
    """The current one stores A as [in, rank], and that of 0.6.8 as [rank, in]."""
    if not halves:
        return None
    old = any(half["A"].shape[1] != half["B"].shape[1] == half["A"].shape[0] for half in halves)
    return web_rwkv.OLD if old else web_rwkv.CURRENT


def _rank(up: Tensor, down: Tensor, module: str, config: peft.Config, file: str) -> int:
    rank = up.shape[1]
    if down.shape[0] != rank:
        raise FileError(
            f"In {file}, the factors of {module:.100} have the shapes {list(up.shape)} and "
            f"{list(down.shape)}, whose ranks differ. The file is damaged."
        )
    stated = peft.for_module(config.ranks, module) or config.rank
    if stated not in (None, rank):
        raise FileError(
            f"In {file}, {module:.100} has rank {rank}, but {peft.NAME} says {stated}. Use the "
            "config that was saved with these weights."
        )
    return rank


async def _digest(files: list[Source], config: peft.Config) -> str:
    """Not a sample: two adapters may differ in a few rows of an embedding and nowhere else."""
    digest = hashlib.sha256(repr(config).encode())
    for file in files:
        for start in range(0, file.size, SLICE_BYTES):
            digest.update((await file.read(start, min(SLICE_BYTES, file.size - start))).data)
    return digest.hexdigest()
