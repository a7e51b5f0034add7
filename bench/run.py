"""Measures coevo beside its peers, and prints a Markdown table.

Needs a release build (COEVO names another binary) and the packages in checks/requirements.txt.
Times per step are means over the steps after the first. Targets apply to the CPU.
"""

import argparse
import re
import tempfile
from pathlib import Path

import growth
import machine
import measurements
import poker
import scale
from binary import BINARY, MISSING
from measurements import Bench
from table import HEADER

MEASUREMENTS = measurements.MEASUREMENTS | growth.MEASUREMENTS | scale.MEASUREMENTS
MEASUREMENTS["poker"] = poker.poker


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        metavar="NAME,...",
        type=lambda names: list(dict.fromkeys(names.split(","))),
        default=list(MEASUREMENTS),
        help=f"some of: {', '.join(MEASUREMENTS)}",
    )
    parser.add_argument("--device", default="cpu", help="cpu (the default) or cuda:N")
    parser.add_argument(
        "--llama",
        metavar="PROGRAM",
        default="llama-batched-bench",
        help="llama.cpp's llama-batched-bench, if it is not on PATH",
    )
    options = parser.parse_args()
    if unknown := [name for name in options.only if name not in MEASUREMENTS]:
        parser.error(f"no measurement is named {unknown[0]!r}; there are {', '.join(MEASUREMENTS)}")
    if not re.fullmatch(r"cpu|cuda:\d+", options.device):
        parser.error(f"--device takes cpu or cuda:N, not {options.device!r}")
    if not BINARY.is_file():
        parser.error(MISSING)
    return options


def main() -> None:
    options = parse_options()
    print(f"{machine.describe(options.device)}\n\n{HEADER}", flush=True)
    with tempfile.TemporaryDirectory(prefix="coevo-bench-") as scratch:
        bench = Bench(options.device, Path(scratch), options.llama)
        for name in options.only:
            for row in MEASUREMENTS[name](bench):
                print(row.markdown(judged=options.device == "cpu"), flush=True)


if __name__ == "__main__":
    main()
