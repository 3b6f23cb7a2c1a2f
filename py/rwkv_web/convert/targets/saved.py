"""The format saved: the engine's own saved model, merged and quantised with no back end."""

from collections.abc import Sequence

from rwkv_web.checkpoint.saved import STATE_PREFIX
from rwkv_web.checkpoint.spec import STATE_PARTS
from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import ConversionPlan, Output, TensorInfo
from rwkv_web.convert.targets.common import require_model, warn_of_extras
from rwkv_web.formats.dtypes import F16, F32
from rwkv_web.formats.encoding import encoded
from rwkv_web.formats.writers.safetensors import slices_of
from rwkv_web.models.model import build_model
from rwkv_web.models.quantisation import layer_types
from rwkv_web.models.saving import write_saved_model
from rwkv_web.models.weights import Recipe, Weights
from rwkv_web.sources.sinks import Sink


async def plan(contents: Contents, name: str, options: ConvertOptions) -> ConversionPlan:
    checkpoint = require_model(contents, "saved")
    model = build_model(checkpoint)
    quant = layer_types(options.quant, checkpoint.spec.layers)
    weights = Weights(checkpoint, quant, contents.edits)
    recipes = weights.recipes(model)
    state = {key: tensor for key, tensor in contents.tensors.items() if key.endswith(STATE_PARTS)}

    async def write(sink: Sink) -> None:
        await _refuse_overflow(weights, recipes, sink)
        given_state = None if options.state is None else state  # None keeps the model's own
        await write_saved_model(sink, weights, state=given_state, tokenizer=options.tokenizer)

    tensors = {
        key: weights.tensor(key) for key in checkpoint.tensors if not key.endswith(STATE_PARTS)
    }
    matrix_types = {recipe.matrix.name: recipe.dtype for recipe in recipes}
    described = [
        TensorInfo(key, tensor.shape, matrix_types.get(key, tensor.dtype).name)
        for key, tensor in (tensors | state).items()
    ]
    output = Output(name, write, weights.nbytes(model), described)
    unknown = [key for key in contents.extras if not key.startswith(STATE_PREFIX)]
    return ConversionPlan("saved", [output], warn_of_extras(unknown))


async def _refuse_overflow(weights: Weights, recipes: Sequence[Recipe], sink: Sink) -> None:
    """Refuse a value that f16 cannot hold, which the engine's quantisers would clamp."""
    narrowed = {
        recipe.matrix.name for recipe in recipes if not recipe.verbatim and recipe.dtype != F32
    }
    for name in narrowed:
        async for _ in slices_of(encoded(weights.tensor(name), F16, name)):
            await sink.write(b"")  # writes nothing, but lets the conversion be cancelled
