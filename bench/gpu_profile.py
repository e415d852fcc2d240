"""Profiles one training step of a model that random_model.py has written, and lists its time by CUDA kernel."""

import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from programs import parser, print_table, run_nibble
from random_model import qlora_job

STEPS = 6
KERNELS_LISTED = 25


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("model", type=Path)
    given = flags.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        trace = Path(scratch, "trace.json")
        os.environ["NIBBLE_PROFILE"] = str(trace)
        run = run_nibble(given.nibble, qlora_job(given.model, STEPS))
        events = json.loads(trace.read_text())["traceEvents"]

    kernels = [event for event in events if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    operators = sum(event.get("cat") == "cpu_op" for event in events)
    if not kernels:
        sys.exit(f"The profiler recorded {operators:,} operators and no kernel. It needs a real card, and CUPTI.")
    launches = Counter(event["name"] for event in kernels)
    microseconds: Counter[str] = Counter()
    for event in kernels:
        microseconds[event["name"]] += event["dur"]
    total = microseconds.total()
    # The profiler slows the host, so the step's time is that of the one before.
    print(f"A step takes {run.steps()[-2]['seconds_per_step'] * 1e3:.1f} ms.", end=" ")
    print(f"Its {operators:,} operators make {len(kernels):,} launches, which take {total / 1e3:.1f} ms.")
    print_table(
        ["Kernel", "Launches", "ms", "Share"],
        (
            [f"`{name[:100]}`", launches[name], f"{time / 1e3:.2f}", f"{time / total:.1%}"]
            for name, time in microseconds.most_common(KERNELS_LISTED)
        ),
    )


if __name__ == "__main__":
    main()
