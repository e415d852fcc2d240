"""Runs Nibble at its default precision and a plain PEFT loop in turn, on a model with random weights."""

import json
import math
import sys
import tempfile
from pathlib import Path

from programs import HERE, Json, output_of, parser, print_table, run_nibble, run_peer
from random_model import LENGTH, ROWS, qlora_job

WARM_UP, TIMED = 5, 20
PEER_DTYPES = {"f32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def compare(nibble: Path, job: Json) -> None:
    rows: list[tuple[str, float, int]] = []
    tokens = TIMED * ROWS * LENGTH
    for recomputation in ("off", "on"):
        ours = run_nibble(nibble, job | {"gradient_checkpointing": recomputation})
        for event in ours.events:
            if event["event"] == "warning":
                print("Warning:", event["message"]["text"])
        if ours.summary["tokens"] != (WARM_UP + TIMED) * ROWS * LENGTH:
            raise SystemExit("Nibble's rows were not all full.")
        seconds = sum(step["seconds_per_step"] for step in ours.steps()[WARM_UP:])
        dtype = PEER_DTYPES[ours.summary["precision"]]
        theirs = run_peer("gpu_peer.py", json.dumps(job), WARM_UP, recomputation, dtype)
        rows.append((f"Nibble, recomputation {recomputation}", tokens / seconds, ours.summary["peak_memory_mib"]))
        if theirs.get("out_of_memory"):
            print(f"The peer ran out of memory with recomputation {recomputation}.")
        else:
            name = f"Peer in {theirs['base']}, recomputation {recomputation}"
            rows.append((name, tokens / theirs["seconds"], theirs["peak_memory_mib"]))
    best = max((speed for name, speed, _ in rows if name.startswith("Peer")), default=math.nan)
    device = f"{ours.summary['device']}, {ours.summary['precision']}"
    print_table(
        [device, "Tokens/s", "Against the peer's best", "Peak memory, MiB"],
        ([name, f"{speed:,.0f}", f"{speed / best:.2f}", f"{memory:,}"] for name, speed, memory in rows),
    )


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--small", action="store_true", help="use a tiny model, to try the script without a card")
    flags.add_argument("--model", type=Path, help="use a model that random_model.py has written")
    given = flags.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        size = "tiny" if given.small else "1.7B"
        if not given.model:
            output_of(sys.executable, HERE / "random_model.py", scratch, size)
        compare(given.nibble, qlora_job(given.model or Path(scratch, size), WARM_UP + TIMED))


if __name__ == "__main__":
    main()
