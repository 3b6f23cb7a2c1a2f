"""web-rwkv's Othello model: an RWKV-7 whose state can flip sign, which no tensor's name shows.

python examples/hooks/othello.py MODEL TOKEN...
"""

import asyncio
import sys

import rwkv_web
from rwkv_web import Hook


def double_the_rate(values):
    values["a"] *= 2  # before the key is scaled, so the key sees it too


def decay_the_rate(values):
    values["a"] *= values["w"]  # after that, so only the recurrence sees it


NUMPY = [Hook("att.adapt", double_the_rate), Hook("att.control", decay_the_rate)]
WGSL = [Hook("att.adapt", wgsl="a *= 2.0;"), Hook("att.control", wgsl="a *= w;")]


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
