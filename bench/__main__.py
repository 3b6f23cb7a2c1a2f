"""Runs the benchmarks one after another. Run it on a quiet machine."""

import argparse
import inspect
import os
from importlib import import_module

from bench.support.models import SHAPES

# Each module has `run(rounds)`, which may also take `size` or `against`.
MODULES = {
    "gpu": "gpu.comparison.main",
    "registers": "gpu.registers",
    "calibration": "gpu.calibration",
    "speculation": "gpu.speculation",
    "host_time": "gpu.host_time",
    "masks": "gpu.masks",
    "wllama": "cpu.wllama",
    "llama_cpp": "cpu.llama_cpp",
    "weight_types": "cpu.weight_types",
    "thread_balance": "cpu.thread_balance",
    "startup": "browser.startup",
    "tabs": "browser.tabs",
    "loading": "browser.loading",
    "forecast": "browser.forecast",
    "batches": "browser.batches",
    "growth": "browser.growth",
    "long_chat": "browser.long_chat",
    "documents": "browser.documents",
    "tuning": "models.tuning",
    "loras": "models.loras",
    "quantisation": "models.quantisation",
    "convert": "models.convert",
    "port": "port.fairness",
    "port_memory": "port.memory",
    "regression": "regression",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MODULES)}; or all")
    parser.add_argument("--rounds", type=int, default=5, help="samples for each median")
    parser.add_argument("--size", choices=SHAPES, help="only this shape, where several are timed")
    parser.add_argument(
        "--against", metavar="PYTHON", help="for regression: a Python with another rwkv-web"
    )
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in MODULES:
            parser.error(f"there is no benchmark {name}")

    for name in arguments.names or MODULES:
        module = import_module(f"bench.{MODULES[name]}")
        summary = (module.__doc__ or "").splitlines()[0]
        print(f"\n== {name}: {summary} (load average {os.getloadavg()[0]:.1f})", flush=True)
        wanted = inspect.signature(module.run).parameters
        module.run(**{option: getattr(arguments, option) for option in wanted})


main()
