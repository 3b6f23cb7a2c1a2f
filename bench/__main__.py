"""Runs the benchmarks one after another. Run it on a quiet machine."""

import argparse
import os
from importlib import import_module

from bench.shapes import SHAPES

NAMES = [
    "gpu",
    "registers",
    "calibration",
    "wllama",
    "llama_cpp",
    "division",
    "ahead",
    "tuning",
    "host_time",
    "masks",
    "startup",
    "loading",
    "forecast",
    "batches",
    "growth",
    "long_chat",
    "documents",
    "quantisation",
    "convert",
]
SIZED = ["gpu", "wllama", "llama_cpp", "division", "tuning"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; or all")
    parser.add_argument("--rounds", type=int, default=5, help="samples for each median")
    parser.add_argument("--size", choices=SHAPES, help=f"only this one, for {', '.join(SIZED)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown)}")
    for name in arguments.names or NAMES:
        module = import_module(f"bench.{name}")
        summary = (module.__doc__ or "").splitlines()[0]
        print(f"\n== {name}: {summary} (load average {os.getloadavg()[0]:.1f})", flush=True)
        module.run(arguments.rounds, **({"size": arguments.size} if name in SIZED else {}))


main()
