"""A function that waits so many seconds, as a remote service would, and gives a text's length."""

import json
import sys
import time

if __name__ == "__main__":
    for line in sys.stdin:
        time.sleep(float(sys.argv[1]))
        print(len(json.loads(line)[0]), flush=True)
