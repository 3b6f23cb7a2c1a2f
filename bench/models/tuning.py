"""The time and memory of a step of state tuning, compared with a forward pass and with PyTorch.

A step on a pair of replies (DPO) is compared with an ordinary step on the pair's two sequences.

PyTorch runs the tests' plain implementation in f32, on as many threads. Peak memory needs Linux,
and on a software adapter it includes the GPU's buffers.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import rwkv_web
from bench.support.figures import beside, in_turn, spread
from bench.support.models import random_model, repeating_weights
from rwkv_web.tuning.example import Example
from rwkv_web.tuning.reports import TuneStep
from tests.support.running import some_tokens
from tests.support.weights import save_safetensors

Rows = list[dict[str, list[int]]]

TOKENS = {"cpu": 1024, "webgpu": 64}  # a software adapter takes minutes over more
QUANTS = {"0.1B": "none", "1.5B": "int8"}  # of the sizes whose memory is measured
STEP = """
import asyncio, json, re, sys, rwkv_web
async def main(model, quant, rows):
    async with await rwkv_web.load(model, backend="cpu", quant=quant) as engine:
        await engine.tune(json.loads(rows), steps=1)
asyncio.run(main(*sys.argv[1:]))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def run(rounds: int, size: str | None = None) -> None:
    if size in (None, "0.1B"):
        for backend, count in TOKENS.items():
            _print_speeds(backend, some_tokens(count, 65_000), rounds)
    sizes = [size] if size else list(QUANTS)
    for each in sizes:
        quant = QUANTS.get(each, "int8")
        with tempfile.TemporaryDirectory() as folder:
            model = save_safetensors(repeating_weights("7", each), Path(folder, "m.safetensors"))
            tokens = list(range(1024))
            peak = _peak_gigabytes(model, quant, [{"tokens": tokens}])
            print(f"RWKV-7 {each}, quant {quant}, 1,024 tokens: {peak:.2f} GB")
            for name, rows in _pair_and_its_sequences(tokens).items():
                print(f"  {name}: {_peak_gigabytes(model, quant, rows):.2f} GB", flush=True)


def _peak_gigabytes(model: Path, quant: str, rows: Rows) -> float:
    kibibytes = subprocess.check_output(
        [sys.executable, "-c", STEP, model, quant, json.dumps(rows)]
    )
    return 1024 * int(kibibytes) / 1e9


def _pair_and_its_sequences(tokens: list[int]) -> dict[str, Rows]:
    """Half of the tokens as a prompt and a quarter as each reply, for DPO and as two examples."""
    quarter = len(tokens) // 4
    prompt = tokens[: 2 * quarter]
    chosen, rejected = tokens[2 * quarter : 3 * quarter], tokens[3 * quarter :]
    mask = [0] * len(prompt) + [1] * quarter
    return {
        "a step on a pair": [{"prompt": prompt, "chosen": chosen, "rejected": rejected}],
        "an ordinary step on both": [
            {"tokens": prompt + reply, "completion_mask": mask} for reply in (chosen, rejected)
        ],
    }


def _print_speeds(backend: str, tokens: list[int], rounds: int) -> None:
    rows = [{"tokens": tokens}]
    with asyncio.Runner() as loop:
        engine = loop.run(rwkv_web.load(random_model("7"), backend=backend))

        def timed(call: Callable[[], Awaitable[object]]) -> float:
            started = time.perf_counter()
            loop.run(call())
            return time.perf_counter() - started

        def step() -> float:
            steps: list[float] = []
            loop.run(engine.tune(rows, steps=1, on_step=lambda step: steps.append(step.seconds)))
            return steps[0]

        sides = {"a step": step, "scoring": lambda: timed(lambda: engine.evaluate(rows))}
        print(f"RWKV-7 0.1B in bf16, {len(tokens):,} tokens, on {engine.info.device}")
        seconds = in_turn(sides, rounds)
        print(beside("  seconds", seconds), flush=True)
        print(
            f"  seconds from Stop to the result: {spread(loop.run(_stop_latencies(engine, rows)))}"
        )
        _print_pair_speeds(loop, engine, tokens, rounds)
        if backend == "cpu":
            theirs = _pytorch_seconds(tokens, loop.run(engine.diagnostics())["threads"], rounds)
            print(beside("  seconds", {"a step": seconds["a step"], **theirs}), flush=True)
        loop.run(engine.dispose())


def _print_pair_speeds(
    loop: asyncio.Runner, engine: rwkv_web.Engine, tokens: list[int], rounds: int
) -> None:
    """A pair's first step also runs the reference, so it is shown apart from those that follow."""
    seconds: dict[str, list[float]] = {}
    for name, rows in _pair_and_its_sequences(tokens).items():
        steps: list[TuneStep] = []
        # The ordinary replies are measured between steps, and are not what is timed here.
        options = {"ordinary": [{"tokens": tokens[:2]}]} if "chosen" in rows[0] else {}
        loop.run(engine.tune(rows, steps=rounds + 1, on_step=steps.append, **options))
        print(f"  seconds for {name}, the first time: {steps[0].seconds:.2f}")
        seconds[name] = [step.seconds for step in steps[1:]]
    print(beside("  seconds", seconds), flush=True)


async def _stop_latencies(engine: rwkv_web.Engine, rows: object) -> list[float]:
    """The seconds from asking a run to stop until it returns, at three points of the run."""
    waits = []
    for delay in (1.3, 3.7, 6.1):
        due = time.perf_counter() + delay
        stop = asyncio.Event()
        asyncio.get_running_loop().call_later(delay, stop.set)
        await engine.tune(rows, signal=stop)
        waits.append(time.perf_counter() - due)
    return waits


def _pytorch_seconds(tokens: list[int], threads: int, rounds: int) -> dict[str, list[float]]:
    import torch

    from tests.support.autograd import loss_of, tensors_of

    torch.set_num_threads(threads)
    weights = tensors_of(repeating_weights("7", "0.1B"), torch.float32)

    def step() -> float:
        names = (f"blocks.{layer}.att.time_state" for layer in range(12))
        states = {name: torch.zeros(12, 64, 64, requires_grad=True) for name in names}
        started = time.perf_counter()
        loss_of(weights | states, Example.whole(tokens), 64).backward()
        return time.perf_counter() - started

    return in_turn({f"PyTorch {torch.__version__}": step}, rounds)
