"""Runs Nibble and transformers with PEFT in turn, on a random mixture of experts and a random Qwen3.5, on the CPU.

`random_model.py FOLDER mixture qwen3.5` writes the models. Nibble trains over NF4 at its default precision.
"""

import json
import tempfile
from pathlib import Path

from programs import call, parser, print_table, run_nibble, run_peer, serving
from random_model import qlora_job

PEERS = [("float32", "nf4"), ("bfloat16", "nf4"), ("bfloat16", "float")]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("folder", type=Path, help="the folder that holds the models")
    flags.add_argument("--models", nargs="+", default=["mixture", "qwen3.5"])
    flags.add_argument("--steps", type=int, default=3)
    given = flags.parse_args()
    for name in given.models:
        job = qlora_job(given.folder / name, given.steps) | {"train_batch_size": 2, "device": "cpu"}
        with tempfile.TemporaryDirectory() as folder, serving(given.nibble, Path(folder)) as (address, _):
            estimate = call(f"{address}/api/v1/jobs/check", job)["estimate"]["peak_memory_mib"]
        ours = run_nibble(given.nibble, job).summary
        speed, memory = ours["tokens_per_second"], ours["peak_memory_mib"]
        rows: list[list[object]] = [["Nibble", f"{speed:.1f}", f"{memory:,}", "", ""]]
        for dtype, weights in PEERS:
            peer = run_peer("family_speed_peer.py", json.dumps(job), dtype, weights)
            ratios = speed / peer["tokens_per_second"], memory / peer["peak_memory_mib"]
            figures = f"{peer['tokens_per_second']:.1f}", f"{peer['peak_memory_mib']:,}"
            rows.append([f"PEFT, {dtype}, {weights}", *figures, *(f"{ratio:.2f}" for ratio in ratios)])
        print_table([name, "Tokens/s", "Peak memory, MiB", "Nibble's speed", "Nibble's memory"], rows)
        print(f"The estimate was {estimate:,} MiB, {estimate / memory - 1:+.1%} from the peak.")


if __name__ == "__main__":
    main()
