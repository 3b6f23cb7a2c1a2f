"""A logit lens: what the model would predict if it stopped after each layer.

python examples/hooks/logit_lens.py TEXT [MODEL]
"""

import asyncio
import sys

import numpy as np

import rwkv_web
from rwkv_web import Hook


async def logit_lens(engine, tokens):
    """The last token's logits after each layer, [layers, vocabulary]. Leaves no hooks set."""
    layers = engine.info.layers
    latest = {}  # by layer: the residual of the last token so far
    residuals = []  # those that are still to go through the head

    def read(values):
        latest[values.layer] = values["x"][-1].copy()

    def write(values):
        values["x"] = [residuals.pop(0) for _ in values["x"]]

    try:
        await engine.set_hooks([Hook("ffn.output", read)])
        await engine.logits(tokens)
        # Any tokens will do to carry the residuals through the model's own last norm and head.
        residuals.extend(latest[layer] for layer in range(layers))
        await engine.set_hooks([Hook("ffn.output", write, layers=[layers - 1])])
        return await engine.logits([0] * layers, all=True)
    finally:
        await engine.set_hooks([])


async def main(text, model=None):
    async with await rwkv_web.load(model) as engine:
        tokens = await engine.tokenize(text)
        for layer, logits in enumerate(await logit_lens(engine, tokens)):
            weights = np.exp(logits - logits.max())
            likeliest = [
                f"{await engine.detokenize([token])!r:>12} {weights[token] / weights.sum():4.0%}"
                for token in np.argsort(-logits)[:3]
            ]
            print(f"layer {layer:2}", *likeliest)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
