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

_ATT = "blocks.{}.att.*"
_TINY = 1e-38  # stands in for a value that f32 rounded to zero, whose logarithm must stay finite


def _log_negated(values: Floats) -> Floats:
    return np.log(np.maximum(-values.astype(np.float64), _TINY)).astype(np.float32)


def _log_negated_log(values: Floats) -> Floats:
    rate = -np.log(np.maximum(values.astype(np.float64), _TINY))
    return np.log(np.maximum(rate, _TINY)).astype(np.float32)


def dialect(version: str, head_size: int = 64) -> Dialect:
    """`head_size` matters only on the way back."""
    column = Change(same, lambda t: t.reshape(t.shape[0], -1, 1))
    if version == "4":
        decay = Change(lambda t: t.map(_log_negated), lambda t: t.map(lambda x: -np.exp(x)))
        table = rules(_ATT, _ATT, ["time_decay"], decay)
    elif version[0] == "5":
        decay = Change(
            lambda t: t.map(_log_negated_log),
            lambda t: t.map(lambda x: np.exp(-np.exp(x))).reshape(t.shape[0], -1, 1),
        )
        table = rules(_ATT, _ATT, ["time_decay"], decay)
        bonus = ["time_first"] if version == "5.0" else ["time_faaaa", "time_first"]
        table += rules(_ATT, _ATT, dict.fromkeys(bonus, "time_faaaa"), column)  # exp is applied
    elif version == "6":
        factors = ("time_maa_w1", "time_maa_w2", "time_decay_w1", "time_decay_w2")
        table = [
            *rules(_ATT, _ATT, factors, TRANSPOSED),
            *rules(_ATT, _ATT, ["time_decay"], Change(flat, lambda t: t.reshape(-1, head_size, 1))),
            *rules(_ATT, _ATT, ["time_faaaa"], column),
        ]
    else:
        shifts = Change(same, lambda t: t.reshape(6, 1, -1))
        table = [
            *rules(_ATT, _ATT, [name + index for name in "wavg" for index in "12"], TRANSPOSED),
            stacked("blocks.{}.att.x_rwkvag", "blocks.{}.att.x_*", "rwkvag", shifts),
        ]
    return Dialect("rwkv.cpp", table)
