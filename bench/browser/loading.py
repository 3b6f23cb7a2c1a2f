"""Released shapes from a `.pth` in Chromium on WebGPU: load time, Python's heap, and speed."""

from bench.support.chromium import LONG, chromium, served_site
from bench.support.models import random_model
from tests.support.browser import Script

LOAD = """
const engine = (globalThis.engine ??= await startEngine());
const [model] = document.querySelector("input").files;
const stamps = { start: performance.now() };
const onProgress = ({ stage }) => (stamps[stage] ??= performance.now());
await engine.load({ model, backend: "webgpu", onProgress });
const [weights, kernels] = [stamps.kernels - stamps.start, performance.now() - stamps.kernels];
const prompt = "The first token";
const reply = await engine.completions.create({ prompt, max_tokens: 2, logit_bias: { 0: -100 } });
const found = await engine.benchmark({ promptTokens, replyTokens, rounds });
await engine.unload();
return { ...found, weights, kernels, written: reply.usage.completion_tokens };
"""


def run(rounds: int) -> None:
    with served_site() as site, chromium(webgpu=True) as browser:
        script = Script(browser.new_page(), site)
        script(
            "document.body.append(Object.assign(document.createElement('input'), {type: 'file'}))"
        )
        for size, tokens, times in [("0.1B", (128, 8), rounds), ("1.5B", (2, 2), 1)]:
            path = random_model("7", size)
            script.page.set_input_files("input", path)
            found = script(
                LOAD, promptTokens=tokens[0], replyTokens=tokens[1], rounds=times, timeout=LONG
            )
            megabytes, seconds = path.stat().st_size / 1e6, found["weights"] / 1000
            software = " (software)" if found["software"] else ""
            print(
                f"RWKV-7 {size}, {megabytes:.0f} MB, on {found['adapter']}{software}\n"
                f"  weights {seconds:.1f} s ({megabytes / seconds:.0f} MB/s); compiling, choosing "
                f"and checking kernels {found['kernels'] / 1000:.1f} s\n"
                f"  Python's heap {found['heapBytes'] / 2**20:.0f} MiB\n"
                f"  generated {found['written']} tokens\n"
                f"  decode {found['decodeTokensPerS']['median']:.2f} tokens/s; prefill of "
                f"{tokens[0]}: {found['prefillTokensPerS']['median']:.2f} tokens/s"
            )
