"""Serves an environment to coevo. A call is a line of JSON, such as ["step", "left"]."""

import json
import os
import sys


def serve(environment: object) -> None:
    # Whatever a package prints must not pass for a result.
    results = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for line in sys.stdin.buffer:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(environment, method)(*arguments)), file=results, flush=True)
