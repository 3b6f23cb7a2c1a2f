"""The cpu back end on one thread and on all, beside wllama, in Chromium without WebGPU."""

import random
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from playwright.sync_api import Browser

from bench.support.chromium import LONG, chromium, served_site
from bench.support.figures import beside, in_turn
from bench.support.gguf_files import TYPES, gguf_file
from bench.support.models import CACHE
from rwkv_web.text.tokenizers import world_tokenizer
from tests.support.browser import Script, Site, serving

WLLAMA_VERSION = "3.13.0"
# Tokens read, and written.
WORK = {"0.1B": (128, 64), "0.4B": (64, 32), "1.5B": (32, 8), "2.9B": (32, 8)}
# llama.cpp rounds activations to 8 bits, which moves a log-probability by a few hundredths.
# On random weights, the likeliest tokens of an unrelated answer would be off by about 4.
TOLERANCE = 0.15
OURS, ALONE, PEER = "rwkv-web", "one thread", "wllama"
# The others that a size is timed beside. The largest is there to show that it loads.
BESIDE = {"0.1B": [PEER, ALONE], "0.4B": [PEER, ALONE], "1.5B": [PEER], "2.9B": [ALONE]}


def run(rounds: int, size: str | None = None) -> None:
    with served_site() as plain, serving(plain.find, isolated=True) as origin:
        sizes = [size] if size else ["0.1B", "1.5B"]
        for each in sizes:
            gguf_file(each)  # before Playwright takes the event loop
            with chromium(webgpu=False) as browser:
                _compare(browser, plain, replace(plain, origin=origin), each, rounds)


def _compare(browser: Browser, plain: Site, isolated: Site, size: str, rounds: int) -> None:
    model, seeds = gguf_file(size), count(1)
    print(f"RWKV-7 {size} {TYPES[size]}, {model.stat().st_size / 2**30:.2f} GiB", flush=True)
    pages = {
        name: _loaded(browser, plain if name == ALONE else isolated, name, model)
        for name in [OURS, *BESIDE[size]]
    }
    for name, page in pages.items():
        label = f"{name} {WLLAMA_VERSION}" if name == PEER else name
        print(f"  {label}:", page("return side.adapter"))
    if PEER in pages:
        difference = _difference(pages[OURS], pages[PEER], WORK[size][0])
        print(f"  log-probabilities differ by at most {difference:.3f}", flush=True)
    _report(pages, seeds, size, rounds)


def _loaded(browser: Browser, site: Site, name: str, model: Path) -> Script:
    page = Script(browser.new_page(), site)
    options = {
        "model": site.publish(model),
        "peer": site.publish(_wllama_package()),
        "logit_bias": dict.fromkeys(map(str, _not_text()), -100),
    }
    page(
        "globalThis.side = await (await import(script))[name](options)",
        script=site.publish(Path(__file__).with_suffix(".js")),
        name="wllama" if name == PEER else "ours",
        options=options,
        timeout=LONG,
    )
    return page


def _report(pages: Mapping[str, Script], seeds: Iterator[int], size: str, rounds: int) -> None:
    sides = {name: partial(_timed, page, seeds, *WORK[size]) for name, page in pages.items()}
    taken = in_turn(sides, rounds)
    for other in list(pages)[1:]:
        for work in ("decode", "prefill"):
            rates = {name: [sample[work] for sample in taken[name]] for name in (OURS, other)}
            print(beside(f"  {work}, tokens a second", rates), flush=True)


def _timed(page: Script, seeds: Iterator[int], read: int, written: int) -> dict[str, float]:
    prompt = _prompt(next(seeds), read)
    rates: dict[str, float] = page(
        "return side.time(prompt, count)", prompt=prompt, count=written, timeout=LONG
    )
    if (rates["read"], rates["written"]) != (read, written):
        raise RuntimeError(f"A side did other work than was asked of it: {rates}")
    return rates


def _difference(ours: Script, theirs: Script, tokens: int) -> float:
    prompt = _prompt(0, tokens)
    likeliest = theirs("return side.likeliest(prompt)", prompt=prompt, timeout=LONG)
    ids = [token["id"] for token in likeliest]
    own = ours("return side.logprobs(prompt, ids)", prompt=prompt, ids=ids)
    differences = [abs(token["logprob"] - mine) for token, mine in zip(likeliest, own, strict=True)]
    if not all(difference <= TOLERANCE for difference in differences):
        raise RuntimeError(f"The outputs disagree: log-probabilities differ by {differences}")
    return float(max(differences))


def _prompt(seed: int, tokens: int) -> str:
    """Words of one token each. They differ in each round, so no cache helps either side."""
    pieces = world_tokenizer().token_bytes
    words = [piece for piece in pieces if piece[:1] == b" " and piece[1:].isalpha()]
    return b"".join(random.Random(seed).sample(words, tokens)).decode()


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
