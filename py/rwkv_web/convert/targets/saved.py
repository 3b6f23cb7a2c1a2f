"""The engine's own saved model, merged and quantised with no back end."""

from rwkv_web.checkpoint.saved import STATE_PREFIX
from rwkv_web.checkpoint.spec import STATE_PARTS
from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import Output, TensorInfo
from rwkv_web.convert.targets.common import leave_out, whole_model
from rwkv_web.formats.dtypes import F16, F32
from rwkv_web.formats.encoding import encoded
from rwkv_web.formats.writers.safetensors import slices_of
from rwkv_web.models.model import build_model
from rwkv_web.models.quantisation import layer_types
from rwkv_web.models.saving import write_saved_model
from rwkv_web.models.weights import Weights
from rwkv_web.sources.sinks import Sink


async def outputs(contents: Contents, name: str, options: ConvertOptions) -> list[Output]:
    checkpoint = whole_model(contents, "saved")
    leave_out(contents, [key for key in contents.extras if not key.startswith(STATE_PREFIX)])
    weights = Weights(
        checkpoint, layer_types(options.quant, checkpoint.spec.layers), contents.edits
    )
    model = build_model(checkpoint)
    state = {key: tensor for key, tensor in contents.tensors.items() if key.endswith(STATE_PARTS)}
    recipes = weights.recipes(model)

    async def write(sink: Sink) -> None:
        # The engine's quantisers clamp what f16 cannot hold. A converter must refuse it.
        for key in {r.matrix.name for r in recipes if not r.verbatim and r.dtype != F32}:
            async for _ in slices_of(encoded(weights.tensor(key), F16, key)):
                await sink.write(b"")  # lets the conversion be cancelled
        chosen = None if options.state is None else state
        await write_saved_model(sink, weights, state=chosen, tokenizer=options.tokenizer)

    types = {recipe.matrix.name: recipe.dtype for recipe in recipes}
    own = [key for key in checkpoint.tensors if not key.endswith(STATE_PARTS)]
    tensors = {key: weights.tensor(key) for key in own} | state
    listed = [TensorInfo(key, t.shape, types.get(key, t.dtype).name) for key, t in tensors.items()]
    return [Output(name, write, weights.nbytes(model), listed)]
