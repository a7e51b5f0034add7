"""Finds the settings with which a peer is fastest."""

import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence

from meter import CommandError

Settings = dict[str, object]

# bf16 can be a hundred times slower on a CPU that lacks it, and such a trial need not finish.
PATIENCE = 2


def fastest(
    choices: Mapping[str, Sequence[object]], trial: Callable[[Settings, float | None], float]
) -> Settings:
    """Starts from each setting's first choice, and changes one at a time until no change helps.

    `trial` gives the seconds of a step. Its second argument is when to give up, in seconds.
    """
    best = {name: values[0] for name, values in choices.items()}
    start = time.perf_counter()
    tried = {describe(best): trial(best, None)}
    timeout = PATIENCE * (time.perf_counter() - start)
    print(f"{describe(best)}: {tried[describe(best)]:.2f} s", file=sys.stderr)

    def seconds(settings: Settings) -> float:
        name = describe(settings)
        if name not in tried:
            try:
                tried[name] = trial(settings, timeout)
                result = f"{tried[name]:.2f} s"
            except CommandError as error:
                tried[name], result = math.inf, str(error).strip().splitlines()[-1]
            print(f"{name}: {result}", file=sys.stderr)
        return tried[name]

    while True:
        before = best
        for name, values in choices.items():
            best = min([best, *(best | {name: value} for value in values)], key=seconds)
        if best == before:
            return best


def describe(settings: Settings) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings.items())
