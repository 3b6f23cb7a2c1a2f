"""web-rwkv's 15-puzzle model: an RWKV-6 that writes less to the channels that forget slowly.

python examples/hooks/puzzle15.py MODEL TOKEN...
"""

import asyncio
import sys

import numpy as np

import rwkv_web
from rwkv_web import Hook


def scale_the_key(values):
    # Here w is the decay before its double exponential.
    values["k"] *= np.exp(np.minimum(values["w"], 0))


NUMPY = [Hook("att.decay", scale_the_key)]
WGSL = [Hook("att.decay", wgsl="k *= exp(min(w, 0.0));")]


async def main(model, *tokens):
    """Continue the tokens greedily."""
    async with await rwkv_web.load(model) as engine:
        await engine.set_hooks(WGSL if engine.info.backend == "webgpu" else NUMPY)
        result = await engine.run([int(token) for token in tokens])
        for _ in range(32):
            token = int(result.logits.argmax())
            print(token, end=" ", flush=True)
            result = await engine.run([token], state=result.state)
        print()


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
