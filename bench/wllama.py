"""The cpu back end beside wllama, on one RWKV-7 Q8_0 file in Chromium without WebGPU.

Our page has no special headers. wllama's has the two that its threads need.
"""

import asyncio
import random
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from playwright.sync_api import Browser, Route

import rwkv_web
from bench.chromium import LONG, chromium, served_site
from bench.figures import beside, in_turn
from bench.shapes import CACHE, random_model
from rwkv_web.text.tokenizers import world_tokenizer
from tests.support.browser import Script, Site

WLLAMA_VERSION = "3.13.0"
THREADS = 2
PROMPT_TOKENS, REPLY_TOKENS = 128, 64
# llama.cpp rounds activations to 8 bits, which moves a log-probability by a few hundredths.
# On random weights, the likeliest tokens of an unrelated answer would be off by about 4.
TOLERANCE = 0.15
ISOLATION = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
}


def run(rounds: int) -> None:
    model = _q8_0_file()
    with served_site() as site, chromium(webgpu=False) as browser:
        pages = {"rwkv-web": Script(browser.new_page(), site), "wllama": _isolated(browser, site)}
        options = {
            "model": site.publish(model),
            "peer": site.publish(_wllama_package()),
            "threads": THREADS,
            "logit_bias": dict.fromkeys(map(str, _not_text()), -100),
        }
        start = "globalThis.side = await (await import(script)).SIDES[name](options)"
        script = site.publish(Path(__file__).with_suffix(".js"))
        for name, page in pages.items():
            page(start, script=script, name=name, options=options, timeout=LONG)
        adapter = pages["rwkv-web"]("return side.adapter")
        print(f"{adapter} on one thread, beside wllama {WLLAMA_VERSION} on {THREADS}")
        print(f"log-probabilities differ by at most {_difference(*pages.values()):.3f}")
        sides = {name: partial(_timed, page, count(1)) for name, page in pages.items()}
        taken = in_turn(sides, rounds)
    for work in ("decode", "prefill"):
        rates = {name: [sample[work] for sample in each] for name, each in taken.items()}
        print(beside(f"{work}, tokens a second", rates))


def _q8_0_file() -> Path:
    path = CACHE / "random-v7-0.1B-Q8_0.gguf"
    if not path.exists():
        asyncio.run(rwkv_web.convert(random_model("7"), path, dtype="q8_0"))
    return path


def _timed(page: Script, seeds: Iterator[int]) -> dict[str, float]:
    prompt = _prompt(next(seeds))
    rates: dict[str, float] = page(
        "return side.time(prompt, count)", prompt=prompt, count=REPLY_TOKENS, timeout=LONG
    )
    if (rates["read"], rates["written"]) != (PROMPT_TOKENS, REPLY_TOKENS):
        raise RuntimeError(f"A side did other work than was asked of it: {rates}")
    return rates


def _difference(ours: Script, theirs: Script) -> float:
    prompt = _prompt(0)
    likeliest = theirs("return side.likeliest(prompt)", prompt=prompt, timeout=LONG)
    ids = [token["id"] for token in likeliest]
    own = ours("return side.logprobs(prompt, ids)", prompt=prompt, ids=ids)
    differences = [abs(token["logprob"] - mine) for token, mine in zip(likeliest, own, strict=True)]
    if not all(difference <= TOLERANCE for difference in differences):
        raise RuntimeError(f"The outputs disagree: log-probabilities differ by {differences}")
    return float(max(differences))


def _prompt(seed: int) -> str:
    """Words of one token each. They differ in each round, so no cache helps either side."""
    pieces = world_tokenizer().token_bytes
    words = [piece for piece in pieces if piece[:1] == b" " and piece[1:].isalpha()]
    return b"".join(random.Random(seed).sample(words, PROMPT_TOKENS)).decode()


def _not_text() -> list[int]:
    """The tokens that end a reply or hold part of a character, on which wllama throws."""
    pieces = world_tokenizer().token_bytes
    broken = [
        n for n, piece in enumerate(pieces) if piece.decode(errors="ignore").encode() != piece
    ]
    return [0, pieces.index(b"\n\n"), *broken]


def _wllama_package() -> Path:
    folder = CACHE / f"wllama-{WLLAMA_VERSION}"
    package = folder / "node_modules/@wllama/wllama/esm"
    if not package.exists():
        folder.mkdir(parents=True, exist_ok=True)
        options = ["--silent", "--ignore-scripts", f"--prefix={folder}"]
        npm = shutil.which("npm") or "npm"
        subprocess.run([npm, "install", *options, f"@wllama/wllama@{WLLAMA_VERSION}"], check=True)
    return package


def _isolated(browser: Browser, site: Site) -> Script:
    def add_headers(route: Route) -> None:
        response = route.fetch()
        route.fulfill(response=response, headers=response.headers | ISOLATION)

    page = browser.new_page()
    page.route("**/blank.html", add_headers, times=1)
    return Script(page, site)
