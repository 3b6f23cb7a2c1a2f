"""Loading in Chromium, beside a plain read of the same file from the same place.

A plain read takes a Blob in slices of 8 MiB, or a response as it arrives, and keeps nothing. On
`webgpu` a load is timed until it turns to its kernels, and includes what the adapter does
with the weights. "CPU" is the time of all of Chromium's processes, which other work disturbs less.
"""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from playwright.sync_api import BrowserContext

from bench.support.chromium import LONG, chromium_with_profile, served_site
from bench.support.gguf_files import gguf_file
from bench.support.models import random_model
from tests.support.browser import Python, Script

BACKENDS = ("cpu", "webgpu")
# In this order, since the first load from the URL puts the file in the library.
PLACES = ("picked file", "URL, not stored", "URL, stored", "library")
SMALL_SIZES = ("0.1B", "0.4B")
MAX_ROUNDS = 3

Times = dict[str, float]  # in seconds

PLAIN_READ = """
const started = performance.now();
if (place.startsWith("URL")) {
  const reader = (await fetch(url, { cache: "no-store" })).body.getReader();
  while (!(await reader.read()).done);
} else {
  const library = await import(`${site}rwkv-web-library.js`);
  const [picked] = document.querySelector("input").files;
  const file = place === "library" ? (await library.findCopy(url)).file : picked;
  const step = 8 << 20;
  for (let at = 0; at < file.size; at += step) await file.slice(at, at + step).arrayBuffer();
}
return { total: (performance.now() - started) / 1000 };
"""

LOAD = """
const [picked] = document.querySelector("input").files;
const aborter = new AbortController();
const times = {};
const started = performance.now();
const now = () => (performance.now() - started) / 1000;
function onProgress({ stage }) {
  if (stage === "kernels") aborter.abort();
  else times[stage] = now();
  times.opened ??= now();
}
const model = place === "picked file" ? picked : url;
const cache = place !== "URL, not stored";
try {
  await engine.load({ model, backend, cache, onProgress, signal: aborter.signal });
} catch (error) {
  if (!aborter.signal.aborted) throw error;
}
return { ...times, total: now() };
"""

# Where the time goes. Each entry is the module and the name of a function.
PARTS = {
    "header": ("loader", "open_checkpoint"),
    "vocabulary": ("loading", "_open_tokenizer"),
    "reading": ("source", "read"),
    "fingerprint": ("fingerprint", "_add_rows"),
    "finite check": ("finite", "check_finite"),
    "copy to the kernels or the GPU": ("browser", "write"),
    "kernels": ("library", "__call__"),
    "layout for the GPU": ("layouts", "arrange"),
}

SEND_FILE = """
globalThis.channel = new BroadcastChannel("file");
channel.onmessage = () => channel.postMessage(document.querySelector("input").files[0]);
"""

PROFILE = """
import cProfile, pstats, time
from pathlib import Path
from pyodide.code import run_js
import rwkv_web
from rwkv_web.benchmark import heap_bytes

file = await run_js('''new Promise((resolve) => {
  const channel = new BroadcastChannel("file");
  channel.onmessage = ({ data }) => resolve(data);
  channel.postMessage("send");
})''')

class Uploaded(Exception):
    pass

def stop_at_kernels(stage, done, total):
    if stage == "kernels":
        raise Uploaded

engine = None
started = time.perf_counter()
with cProfile.Profile() as profile:
    try:
        engine = await rwkv_web.load(file, backend=backend, on_progress=stop_at_kernels)
    except Uploaded:
        pass
total = time.perf_counter() - started
if engine:
    await engine.dispose()

stats = pstats.Stats(profile)
times = dict.fromkeys(parts, 0.0)
for (path, _, function), (_, _, _, cumulative, _) in stats.stats.items():
    for part, place in parts.items():
        if place == [Path(path).stem, function]:
            times[part] += cumulative
times["other Python"] = stats.total_tt - sum(times.values())
times["waiting"] = total - stats.total_tt
[times, heap_bytes()]
"""


def run(rounds: int, size: str | None) -> None:
    size = size or "1.5B"
    is_small = size in SMALL_SIZES
    files = {
        gguf_file(size): min(rounds, MAX_ROUNDS) if is_small else 1,
        random_model("7", size if is_small else "0.1B"): 1,
    }
    with served_site(isolated=True) as site, chromium_with_profile() as context:
        for path, samples in files.items():
            print(f"{path.name}, {path.stat().st_size / 1e6:.0f} MB", flush=True)
            script = Script(context.new_page(), site)
            _pick(script, path)
            url = site.publish(path)
            for backend in BACKENDS:
                _compare(context, script, url, backend, samples)
            _profile(script)
            script.page.close()


def _pick(script: Script, path: Path) -> None:
    script("document.body.append(Object.assign(document.createElement('input'), {type: 'file'}))")
    script.page.set_input_files("input", path)
    script(PLAIN_READ, place="picked file", url="", timeout=LONG)  # into the system's cache


def _compare(context: BrowserContext, script: Script, url: str, backend: str, samples: int) -> None:
    """Prints a line for each place. The engine's first load is of the starter model, untimed."""
    script("globalThis.engine = await createEngine({ backend: 'cpu' })")
    for place in PLACES:
        options = {"place": place, "url": url, "backend": backend, "timeout": LONG}
        reads, loads = [], []
        for _ in range(samples):
            if place == "URL, stored":
                script("await deleteDownloads()")
            reads.append(_with_cpu_time(context, script, PLAIN_READ, options))
            loads.append(_with_cpu_time(context, script, LOAD, options))
            script("await engine.unload()")
        print(f"  {backend}, {place}: {_describe(_medians(loads), _medians(reads))}", flush=True)
    script("await engine.dispose(); await deleteDownloads()")


def _with_cpu_time(
    context: BrowserContext, script: Callable[..., Times], body: str, options: dict[str, Any]
) -> Times:
    assert context.browser
    session = context.browser.new_browser_cdp_session()

    def cpu_seconds() -> float:
        processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
        return float(sum(process["cpuTime"] for process in processes))

    before = cpu_seconds()
    times = script(body, **options)
    times["cpu"] = cpu_seconds() - before
    session.detach()
    return times


def _medians(samples: list[Times]) -> Times:
    return {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}


def _describe(load: Times, read: Times) -> str:
    stages = [f"first progress at {load['opened']:.2f}"]
    if "download" in load:
        stages.append(f"downloaded at {load['download']:.2f}")
    stages.append(f"matrices done at {load['weights']:.2f}")
    return (
        f"{load['total']:.2f} s, plain read {read['total']:.2f} s: "
        f"{load['total'] / read['total']:.2f}x; CPU {load['cpu']:.1f} s and {read['cpu']:.1f} s; "
        + ", ".join(stages)
    )


def _profile(script: Script) -> None:
    """Prints where a load of the picked file spends its time. The profiler slows Python's loops."""
    script(SEND_FILE)
    python = Python(script)
    for backend in BACKENDS:
        times, heap = python(PROFILE, backend=backend, parts=PARTS, timeout=LONG)
        parts = ", ".join(f"{part} {seconds:.2f}" for part, seconds in times.items() if seconds)
        print(f"  {backend}, profiled, s: {parts}; Python's heap {heap / 2**20:.0f} MiB")
