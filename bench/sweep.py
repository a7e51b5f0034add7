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
    """Starts from each setting's first choice, and tunes one setting at a time, in order.

    `trial` gives the seconds of a step. Its second argument is when to give up, in seconds.
    """
    best = {name: values[0] for name, values in choices.items()}
    start = time.perf_counter()
    least = trial(best, None)
    timeout = PATIENCE * (time.perf_counter() - start)
    print(f"{describe(best)}: {least:.2f} s", file=sys.stderr)
    for name, values in choices.items():
        for settings in [best | {name: value} for value in values[1:]]:
            try:
                seconds = trial(settings, timeout)
                result = f"{seconds:.2f} s"
            except CommandError as error:
                seconds, result = math.inf, str(error).strip().splitlines()[-1]
            print(f"{describe(settings)}: {result}", file=sys.stderr)
            if seconds < least:
                best, least = settings, seconds
    return best


def describe(settings: Settings) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings.items())
