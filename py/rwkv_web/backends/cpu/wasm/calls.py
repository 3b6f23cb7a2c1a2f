"""The kernels that each kind of stage runs as. Keywords are the fields of their structs."""

from collections.abc import Iterator
from typing import Any

from rwkv_web.backends.cpu.wasm.library import Call
from rwkv_web.models import stages
from rwkv_web.models.parameters import Affine

# A string names a value. These three name lists of the step's, and `slots` is given unasked.
TOKENS, OUTPUTS, SLOTS = "step.tokens", "step.outputs", "step.slots"


def calls_of(stage: stages.Stage) -> Iterator[Call]:
    match stage:
        case stages.Embed():
            yield _call("take", out=stage.out, matrix=stage.table, picks=TOKENS)
        case stages.Norm():
            picks = OUTPUTS if stage.select else None
            yield _call("norm", out=stage.out, x=stage.x, picks=picks, **_affine(stage.affine))
        case stages.Shift():
            yield _call("norm", out="h", x=stage.x, **_affine(stage.affine))
            yield _call("difference", "h", "d", state=stage.memory, width=stage.memory.size)
            for name, share in stage.mixes.items():
                yield _call("mix", "h", "d", out=name, share=share, width=share.size)
        case stages.Project():
            yield from (_call("product", **vars(product)) for product in stage.products)
        case stages.Bilinear():
            yield _call("bilinear", **vars(stage))
        case stages.Wkv4():
            vectors = {"w": stage.w, "u": stage.u, "width": stage.u.size}
            yield _call("wkv4", *"rkv", out="mixed", state=stage.memory, **vectors)
        case stages.Wkv6():
            w = {"w": stage.w, "w_stride": stage.u.size if isinstance(stage.w, str) else 0}
            yield _call("wkv6", *"rkv", out="y", u=stage.u, **w, **_heads(stage))
        case stages.KeyControl():
            values = "kappa", "key", "value", "k", "a", "v_first"
            sizes = {"width": stage.k_k.size, "head_size": stage.head_size}
            later = () if stage.first else ("v", "v_gate")
            yield _call("key_control", *values, *later, k_k=stage.k_k, k_a=stage.k_a, **sizes)
        case stages.Wkv7():
            yield _call("wkv7", *"rwa", "kappa", "key", "value", out="y", **_heads(stage))
        case stages.Readout():
            read = "y", *"g" * stage.gated, *(("r", "key", "value") if stage.r_k else ())
            norm = _affine(stage.affine, stages.GROUP_NORM_EPSILON) | {"head_size": stage.head_size}
            yield _call("readout", *read, out="mixed", r_k=stage.r_k, **norm)


def _call(kernel: str, *same_name: str, **fields: Any) -> Call:
    return kernel, {name: name for name in same_name} | fields


def _affine(affine: Affine, epsilon: float = stages.LAYER_NORM_EPSILON) -> dict[str, Any]:
    return {**vars(affine), "epsilon": epsilon, "width": affine.weight.size}


def _heads(stage: stages.Wkv6 | stages.Wkv7) -> dict[str, Any]:
    heads, head_size, _ = stage.memory.shape
    return {"state": stage.memory, "heads": heads, "head_size": head_size}
