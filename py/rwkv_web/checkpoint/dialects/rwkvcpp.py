"""rwkv.cpp keeps BlinkDL's names, but activates the decays and transposes the low-rank factors."""

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.checkpoint.dialects.dialect import (
    TRANSPOSED,
    Change,
    Dialect,
    flat,
    rules,
    same,
    stacked,
)
from rwkv_web.checkpoint.spec import V7_FACTORS
from rwkv_web.formats.tensor import Tensor

_ATT = "blocks.{}.att.*"
_TINY = 1e-38  # stands in for a value that f32 rounded to zero, whose logarithm must stay finite


def _raw_decay_4(stored: Floats) -> Floats:
    """The inverse of -exp(x), which is how RWKV-4's decay is stored."""
    return np.log(np.maximum(-stored.astype(np.float64), _TINY)).astype(np.float32)


def _raw_decay_5(stored: Floats) -> Floats:
    """The inverse of exp(-exp(x)), which is how RWKV-5's decay is stored."""
    rate = -np.log(np.maximum(stored.astype(np.float64), _TINY))
    return np.log(np.maximum(rate, _TINY)).astype(np.float32)


def _as_columns(tensor: Tensor) -> Tensor:
    """[H] -> [H, 1, 1], and [H, N] -> [H, N, 1]."""
    return tensor.reshape(tensor.shape[0], -1, 1)


_COLUMNS = Change(same, _as_columns)
_DECAY_4 = Change(
    lambda tensor: tensor.map(_raw_decay_4),
    lambda tensor: tensor.map(lambda raw: -np.exp(raw)),
)
_DECAY_5 = Change(
    lambda tensor: tensor.map(_raw_decay_5),
    lambda tensor: _as_columns(tensor.map(lambda raw: np.exp(-np.exp(raw)))),
)


def dialect(version: str, head_size: int = 64) -> Dialect:
    """The dialect for one version. Only its `to_stored` needs `head_size`."""
    if version == "4":
        table = rules(_ATT, _ATT, ["time_decay"], _DECAY_4)
    elif version.startswith("5"):
        # Under either name the bonus is stored as it is used, and not as its logarithm.
        bonus_names = ["time_first"] if version == "5.0" else ["time_faaaa", "time_first"]
        table = [
            *rules(_ATT, _ATT, ["time_decay"], _DECAY_5),
            *rules(_ATT, _ATT, dict.fromkeys(bonus_names, "time_faaaa"), _COLUMNS),
        ]
    elif version == "6":
        factors = ("time_maa_w1", "time_maa_w2", "time_decay_w1", "time_decay_w2")
        by_head = Change(flat, lambda tensor: tensor.reshape(-1, head_size, 1))
        table = [
            *rules(_ATT, _ATT, factors, TRANSPOSED),
            *rules(_ATT, _ATT, ["time_decay"], by_head),
            *rules(_ATT, _ATT, ["time_faaaa"], _COLUMNS),
        ]
    else:
        shifts = Change(same, lambda tensor: tensor.reshape(6, 1, -1))
        table = [
            *rules(_ATT, _ATT, V7_FACTORS, TRANSPOSED),
            stacked("blocks.{}.att.x_rwkvag", "blocks.{}.att.x_*", "rwkvag", shifts),
        ]
    return Dialect("rwkv.cpp", table)
