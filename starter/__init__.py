"""The starter model's training data, training and evaluation."""

from pathlib import Path

WEIGHTS = Path(__file__).parents[1] / "py" / "rwkv_web" / "data" / "starter.safetensors"
