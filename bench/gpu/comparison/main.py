"""Decode and prefill on this GPU, natively and in Chromium, beside llama.cpp on Vulkan.

The kernel tests come first, and our profile last. RWKV_WEB_LLAMA_CPP names the folder of a
llama.cpp with the Vulkan back end, such as conda-forge's. It also quantises the models, which are
made once and kept. After that, the cases that would start too late for six minutes are left out.

Our decode includes drawing each token, and llama-bench's does not.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from unittest import mock

from bench.gpu.comparison import native
from bench.gpu.comparison.browser import browser_bench
from bench.gpu.comparison.cases import Case, NotMeasured, Rates, cases_for
from bench.gpu.comparison.llama_vulkan import LlamaBench
from bench.support.gguf_files import llama_program
from rwkv_web.backends.webgpu.device import open_device
from rwkv_web.errors import DeviceError
from tests.support.browser import ROOT

KERNEL_TESTS = [
    "tests/backends/test_kernels.py",
    "tests/models/test_gpu_shapes.py",
    "tests/backends/test_speculation.py::test_many_workgroups_draft_the_same_tokens_as_one",
]
LAST_START_SECONDS = 320  # on a card, no case starts later than this
SOFTWARE_WARNING = "THIS ADAPTER IS SOFTWARE, NOT A GPU. Its figures say nothing about a card."


@dataclass
class Side:
    """One engine's results."""

    name: str
    deadline: float  # on the clock of `perf_counter`
    rates: dict[Case, Rates] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)  # on what it did not measure

    def measure(self, case: Case, rates_of: Callable[[Case], Rates]) -> None:
        try:
            if time.perf_counter() > self.deadline:
                raise NotMeasured("the time was up")
            self.rates[case] = rates_of(case)
            print(f"  {self.name}, {case.name}: done", flush=True)
        except (NotMeasured, DeviceError) as reason:
            self.note_missing(case.name, reason)

    def note_missing(self, what: str, reason: Exception) -> None:
        self.remarks.append(f"NO FIGURE from {self.name} for {what}: {str(reason).rstrip('.')}.")
        print(f"  {self.remarks[-1]}", flush=True)


def run(rounds: int, size: str | None = None) -> None:
    if not shutil.which(llama_program("llama-quantize")):
        print("Skipped: set RWKV_WEB_LLAMA_CPP to the folder of llama.cpp's programs.")
        return
    device = asyncio.run(open_device())
    print(f"The adapter is {device.name}.", flush=True)
    if device.software:
        print(SOFTWARE_WARNING, flush=True)
    cases = cases_for(device.software, size, rounds)
    for case in cases:
        print(f"{case.name}: {case.path.stat().st_size / 1e6:,.0f} MB", flush=True)

    started = time.perf_counter()
    deadline = inf if device.software else started + LAST_START_SECONDS
    kernels_pass = _run_kernel_tests()
    peer, ours, in_browser = (Side(name, deadline) for name in ("llama.cpp", "native", "Chromium"))
    llama = LlamaBench(device.name, device.software)
    details = _measure_natively(cases, llama, peer, ours)
    browser_line = _measure_in_browser(cases, in_browser, wants_card=not device.software)

    print(f"\nTokens a second on {device.name}, beside llama.cpp {llama.build} on Vulkan.")
    print(browser_line)
    _print_table(cases, peer, [ours, in_browser], with_ratios=not device.software)
    for remark in peer.remarks + ours.remarks + in_browser.remarks:
        print(remark)
    if device.software:
        print(SOFTWARE_WARNING + " No ratio is known.")
    for case, lines in details.items():
        print(f"\n-- {case.name}, natively", *lines, sep="\n")
    print(f"\nAll this took {time.perf_counter() - started:.0f} s.")
    if not kernels_pass:
        sys.exit("The kernel tests FAILED on this adapter, so its figures prove nothing.")


def _run_kernel_tests() -> bool:
    command = [sys.executable, "-m", "pytest", "-q", *KERNEL_TESTS]
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def _measure_natively(
    cases: list[Case], llama: LlamaBench, peer: Side, ours: Side
) -> dict[Case, list[str]]:
    """Time both engines on each file in turn, and return our profile of each."""
    details = {}

    def our_rates(case: Case) -> Rates:
        result = asyncio.run(native.measure(case))
        details[case] = result.details
        return result.rates

    # An empty cache, so that no earlier choice of shapes is used, and none of the user's replaced.
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, RWKV_WEB_CACHE=cache):
        for case in cases:
            peer.measure(case, llama.rates)
            ours.measure(case, our_rates)
    return details


def _measure_in_browser(cases: list[Case], side: Side, wants_card: bool) -> str:
    """Returns a line on the browser and its adapter."""
    try:
        if time.perf_counter() > side.deadline:
            raise NotMeasured("the time was up")
        with browser_bench(wants_card) as bench:
            for case in cases:
                side.measure(case, bench.rates)
    except NotMeasured as reason:
        side.note_missing("any file", reason)
        return "No browser was measured."
    software = " (software, not a GPU)" if bench.software else ""
    return f"Chromium {bench.version} ran on {bench.adapter}{software}, as on a first visit."


def _print_table(cases: list[Case], peer: Side, ours: list[Side], with_ratios: bool) -> None:
    """A row for each file and kind of work. A ratio is ours over the peer's."""
    print(f"\n{'':22}" + "".join(f"{side.name:>22}" for side in [peer, *ours]))
    for case in cases:
        for work in Rates._fields:
            theirs = _rate(peer, case, work)
            cells = [_cell(theirs, None)]
            for side in ours:
                cells.append(_cell(_rate(side, case, work), theirs if with_ratios else None))
            print(f"{f'{case.name} {work}':22}" + "".join(f"{cell:>22}" for cell in cells))
    print()


def _rate(side: Side, case: Case, work: str) -> float | None:
    if case not in side.rates:
        return None
    rate: float = getattr(side.rates[case], work)
    return rate


def _cell(rate: float | None, peer_rate: float | None) -> str:
    if rate is None:
        return "-"
    if peer_rate is None:
        return f"{rate:,.1f}"
    return f"{rate:,.1f} ({rate / peer_rate:.2f}x)"
