"""Speculative decoding in Chromium: the rate when read-backs are slow, and the GPU's idle time."""

from bench.support.chromium import LONG, pyodide
from bench.support.figures import beside, spread
from bench.support.models import CACHE, random_model
from tests.support.weights import random_weights, save_pth

# The queue counts as empty from the report that all submitted work is done until the next submit.
WATCH = """
const { mapAsync } = GPUBuffer.prototype, { submit } = GPUQueue.prototype;
const gpu = { delay: 0, pending: 0, since: 0, empty: 0 };
GPUBuffer.prototype.mapAsync = async function (...parts) {
  await mapAsync.apply(this, parts);
  if (gpu.delay) await new Promise((resolve) => setTimeout(resolve, gpu.delay));
};
GPUQueue.prototype.submit = function (buffers) {
  if (gpu.pending++ === 0) gpu.empty += performance.now() - gpu.since;
  submit.call(this, buffers);
  this.onSubmittedWorkDone().then(() => {
    if (--gpu.pending === 0) gpu.since = performance.now();
  });
};
globalThis.watched = gpu;
"""
MEASURE = """
import asyncio, time
import js, rwkv_web

hooks = [rwkv_web.Hook("logits", wgsl=f"logits *= {scale}.0;")] * (scale != 1)
engine = await rwkv_web.load(model, backend="webgpu", run_ahead=ahead, hooks=hooks)
gpu, found = js.watched, {str(delay): {"rate": [], "empty": []} for delay in delays}
for seed in range(rounds + 1):
    for gpu.delay in delays:
        await asyncio.sleep(0.3)
        reply = await engine.completions.create(
            prompt="Once upon", max_tokens=tokens, seed=seed, logit_bias={0: -100}, stream=True,
            stream_options={"include_usage": True}, **preset,
        )
        await anext(reply)
        gpu.empty, started = 0, time.perf_counter()
        usage = [chunk async for chunk in reply][-1]["usage"]
        if seed:
            found[str(gpu.delay)]["rate"].append(usage["extra"]["decode_tokens_per_s"])
            found[str(gpu.delay)]["empty"].append(gpu.empty / 10 / (time.perf_counter() - started))
gpu.delay = 0
await engine.dispose()
found
"""
CHAT = {"top_p": 0.5, "presence_penalty": 2, "frequency_penalty": 0.1, "penalty_decay": 0.99}
PRESETS = {"greedy": {"temperature": 0}, "the chat preset": {"temperature": 1, **CHAT}}


def run(rounds: int) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    flat = save_pth(random_weights("7", layers=2, width=64, vocab=65536), CACHE / "flat.pth")
    with pyodide() as (python, site):
        python("from pyodide.code import run_js\nrun_js(code)\nNone", code=WATCH)

        def measure(**given: object) -> dict[str, dict[str, list[float]]]:
            found: dict[str, dict[str, list[float]]] = python(MEASURE, timeout=LONG, **given)
            return found

        small = {"the starter": None, "2 x 64 with 65,536 flat logits": site.publish(flat)}
        for name, preset in PRESETS.items():
            for model, source in small.items():
                for ahead, tokens in (True, 128), (False, 24):
                    given = {"model": source, "preset": preset, "ahead": ahead, "tokens": tokens}
                    found = measure(**given, scale=1, delays=[50, 0], rounds=rounds)
                    rates = {"50 ms slower": found["50"]["rate"], "as it is": found["0"]["rate"]}
                    print(beside(f"{model}, {name}, run_ahead={ahead}, tokens/s", rates))
                    print(f"  queue empty, %: {spread(found['0']['empty'])}", flush=True)
        given = {"model": site.publish(random_model("7")), "preset": PRESETS["the chat preset"]}
        for ahead in True, False:
            found = measure(**given, ahead=ahead, tokens=16, scale=6, delays=[0], rounds=rounds)
            print(f"RWKV-7 0.1B, run_ahead={ahead}: queue empty, %: {spread(found['0']['empty'])}")
