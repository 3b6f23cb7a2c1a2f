"""Models with random weights at the sizes of released ones, written once and kept in a cache."""

import os
import tempfile
from pathlib import Path
from typing import Any

from tests.support.weights import random_weights, save_pth

CACHE = Path(os.environ.get("RWKV_WEB_BENCH_CACHE", Path(tempfile.gettempdir()) / "rwkv-web-bench"))

SHAPES: dict[str, dict[str, Any]] = {
    "0.1B": {"layers": 12, "width": 768, "ranks": {"w": 64, "a": 64, "v": 32, "g": 128}},
    "0.4B": {"layers": 24, "width": 1024, "ranks": {"w": 64, "a": 64, "v": 32, "g": 128}},
    "1.5B": {"layers": 24, "width": 2048, "ranks": {"w": 96, "a": 96, "v": 64, "g": 256}},
}


def random_model(version: str, size: str = "0.1B") -> Path:
    """A bf16 `.pth` with the World vocabulary's 65,536 rows."""
    path = CACHE / f"random-v{version}-{size}.pth"
    if not path.exists():
        shape = SHAPES[size]
        weights = random_weights(
            version,
            layers=shape["layers"],
            width=shape["width"],
            head_size=64,
            ffn=shape["width"] * 7 // 2 if version in ("5.2", "6") else None,
            vocab=65536,
            ranks=shape["ranks"] | {"mix": 32, "decay": 64},
            first_value_residual=True,
        )
        CACHE.mkdir(parents=True, exist_ok=True)
        save_pth(weights, path.with_suffix(f".{os.getpid()}")).rename(path)
    return path
