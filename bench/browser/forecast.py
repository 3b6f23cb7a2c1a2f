"""The speed that the page forecasts for a catalogue model, beside a model of that shape."""

import asyncio
from pathlib import Path
from statistics import median

import rwkv_web
from bench.support.chromium import LONG, chromium, served_site
from bench.support.models import CACHE, random_model
from tests.support.browser import Script

CASES = [("cpu", "0.1B"), ("cpu", "0.4B"), ("webgpu", "0.1B")]

# Gives the forecast and the measured tokens a second, and the seconds that the forecast took.
MEASURE = """
const started = performance.now();
const { tokensPerS } = await engine.forecast({ backend });
const seconds = (performance.now() - started) / 1000;
await engine.load({ model, backend });
const found = await engine.benchmark({ promptTokens: 1, replyTokens: 8, rounds: 1 });
await engine.unload();
return [tokensPerS[name], found.decodeTokensPerS.median, seconds];
"""


def run(rounds: int) -> None:
    files = {size: _q8_0_file(size) for _, size in CASES}  # before Playwright takes the event loop
    with served_site() as site, chromium(webgpu=True) as browser:
        script = Script(browser.new_page(), site)
        script("globalThis.engine = await startEngine()")
        for backend, size in CASES:
            model = site.publish(files[size])
            catalogue_name = f"g1-{size.lower()}-q8"
            samples = [
                script(MEASURE, backend=backend, model=model, name=catalogue_name, timeout=LONG)
                for _ in range(rounds)
            ]
            forecast, measured, seconds = map(median, zip(*samples, strict=True))
            print(
                f"{size} on {backend}: forecast {forecast:.1f} tokens/s in {seconds:.1f} s, "
                f"measured {measured:.1f}; ratio {forecast / measured:.2f}",
                flush=True,
            )


def _q8_0_file(size: str) -> Path:
    path = CACHE / f"random-v7-{size}-Q8_0.gguf"
    if not path.exists():
        asyncio.run(rwkv_web.convert(random_model("7", size), path, dtype="q8_0"))
    return path
