"""Runs the benchmarks one after another. Run it on a quiet machine."""

import argparse
import os
from importlib import import_module

NAMES = [
    "gpu",
    "registers",
    "wllama",
    "ahead",
    "host_time",
    "masks",
    "startup",
    "loading",
    "forecast",
    "batches",
    "growth",
    "long_chat",
    "quantisation",
    "convert",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; or all")
    parser.add_argument("--rounds", type=int, default=5, help="samples for each median")
    parser.add_argument("--size", choices=["0.1B", "0.4B", "1.5B"], help="only this one, for gpu")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown)}")
    for name in arguments.names or NAMES:
        module = import_module(f"bench.{name}")
        summary = (module.__doc__ or "").splitlines()[0]
        print(f"\n== {name}: {summary} (load average {os.getloadavg()[0]:.1f})", flush=True)
        module.run(arguments.rounds, **({"size": arguments.size} if name == "gpu" else {}))


main()
