"""Pyodide's heap after a chat has read a usual document, and one of ten times its size."""

from bench.support.chromium import LONG, pyodide

MEASURE = """
import rwkv_web
from rwkv_web.benchmark import heap_bytes

heaps = []
async with await rwkv_web.load(backend="cpu") as engine:
    for size in sizes:
        messages = [{"role": "user", "content": "word " * (size // len("word "))}]
        # With a progress callback, as the page has.
        await engine.chat.completions.create(messages=messages, on_progress=lambda *_: None)
        heaps.append(heap_bytes())
heaps
"""
CHARACTERS = [100, 30_000, 300_000]  # the first shows the heap with no document


def run(rounds: int) -> None:
    with pyodide(webgpu=False) as (python, _):
        heaps = python(MEASURE, sizes=CHARACTERS, timeout=LONG)
    for size, heap in zip(CHARACTERS, heaps, strict=True):
        print(f"the starter, {size:,} characters: {heap / 2**20:.0f} MiB")
