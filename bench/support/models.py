"""Models with random weights at the sizes of released ones, written once and kept in a cache."""

import os
import tempfile
from pathlib import Path
from typing import Any

from tests.support.weights import Weights, random_weights, save_pth

CACHE = Path(os.environ.get("RWKV_WEB_BENCH_CACHE", Path(tempfile.gettempdir()) / "rwkv-web-bench"))

SHAPES: dict[str, dict[str, Any]] = {
    "0.1B": {"layers": 12, "width": 768, "ranks": {"w": 64, "a": 64, "v": 32, "g": 128}},
    "0.4B": {"layers": 24, "width": 1024, "ranks": {"w": 64, "a": 64, "v": 32, "g": 128}},
    "1.5B": {"layers": 24, "width": 2048, "ranks": {"w": 96, "a": 96, "v": 64, "g": 256}},
    "2.9B": {"layers": 32, "width": 2560, "ranks": {"w": 96, "a": 96, "v": 64, "g": 320}},
}


def random_model(version: str, size: str = "0.1B") -> Path:
    """A bf16 `.pth` with the World vocabulary's 65,536 rows."""
    path = CACHE / f"random-v{version}-{size}.pth"
    if not path.exists():
        weights = _weights(version, size, SHAPES[size]["layers"])
        CACHE.mkdir(parents=True, exist_ok=True)
        save_pth(weights, path.with_suffix(f".{os.getpid()}")).rename(path)
    return path


def repeating_weights(version: str, size: str) -> Weights:
    """Every layer after the second is the second again: as slow to run, and quick to make."""
    weights = _weights(version, size, 2)
    second = {name: weight for name, weight in weights.items() if name.startswith("blocks.1.")}
    for layer in range(2, SHAPES[size]["layers"]):
        weights |= {name.replace("1", str(layer), 1): weight for name, weight in second.items()}
    return weights


def _weights(version: str, size: str, layers: int) -> Weights:
    shape = SHAPES[size]
    return random_weights(
        version,
        layers=layers,
        width=shape["width"],
        head_size=64,
        ffn=shape["width"] * 7 // 2 if version in ("5.2", "6") else None,
        vocab=65536,
        ranks=shape["ranks"] | {"mix": 32, "decay": 64},
        first_value_residual=True,
    )
