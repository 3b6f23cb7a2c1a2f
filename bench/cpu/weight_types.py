"""The recommended K-quants beside Q8_0, on the cpu back end in an isolated Chromium page."""

from functools import partial

from bench.support.chromium import LONG, chromium, served_site
from bench.support.figures import beside, in_turn
from bench.support.gguf_files import gguf_file
from tests.support.browser import Script, serving

BASELINE = "Q8_0"
OTHERS = ("Q4_K_M", "Q6_K")
PROMPT_TOKENS = 32
REPLY_TOKENS = 16

LOAD = (
    'globalThis.engine = await createEngine({ model, backend: "cpu" }); return engine.info.device'
)
SAMPLE = """
const found = await engine.benchmark({ promptTokens, replyTokens, rounds: 1 });
return { decode: found.decodeTokensPerS.median, prefill: found.prefillTokensPerS.median };
"""


def run(rounds: int, size: str | None = None) -> None:
    size = size or "1.5B"
    files = {name: gguf_file(size, name) for name in (BASELINE, *OTHERS)}
    with (
        served_site() as site,
        serving(site.find, isolated=True) as site.origin,
        chromium(webgpu=False) as browser,
    ):
        sides = {}
        for name, file in files.items():
            page = Script(browser.new_page(), site)
            device = page(LOAD, model=site.publish(file), timeout=LONG)
            print(f"RWKV-7 {size} {name}, {file.stat().st_size / 1e6:,.0f} MB, on {device}")
            sizes = {"promptTokens": PROMPT_TOKENS, "replyTokens": REPLY_TOKENS}
            sides[name] = partial(page, SAMPLE, **sizes, timeout=LONG)
        samples = in_turn(sides, rounds)

    for other in OTHERS:
        for work in ("decode", "prefill"):
            rates = {name: [sample[work] for sample in samples[name]] for name in (other, BASELINE)}
            print(beside(f"  {work}, tokens a second", rates))
