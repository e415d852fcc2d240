"""Holds the estimate of peak memory to real runs, through a server of its own."""

import json
import sys
import tempfile
import time
from pathlib import Path

from programs import Json, call, parser, print_table, serving

TOLERANCE = 0.15
# The model, the bits, the batch, the length, and any other settings.
JOBS: list[tuple[str, int, int, int, Json]] = [
    ("135M", 4, 8, 512, {}),
    ("135M", 0, 1, 128, {}),
    ("135M", 8, 2, 2048, {}),
    ("135M", 2, 4, 256, {"quant_method": "hqq"}),
    ("135M", 0, 2, 512, {"tuner": "full"}),
    ("135M", 4, 2, 512, {"use_dora": True, "lora_dropout": 0.1}),
    ("360M", 4, 4, 1024, {}),
    ("360M", 8, 2, 256, {"gradient_checkpointing": "on"}),
    ("360M", 0, 16, 64, {"lora_rank": 64}),
    ("1.7B", 4, 2, 256, {}),
    ("1.7B", 4, 1, 512, {"gradient_checkpointing": "on"}),
    ("1.7B", 8, 1, 128, {}),
]


def estimate_and_measure(api: str, job: Json) -> tuple[int, int]:
    estimate = call(f"{api}/jobs/check", job)["estimate"]["peak_memory_mib"]
    run = call(f"{api}/jobs", job)
    while run["status"] in ("queued", "running"):
        time.sleep(0.5)
        run = call(f"{api}/jobs/{run['id']}")
    if run["status"] != "succeeded":
        sys.exit(f"The job ended as {run['status']}: {run['error']}")
    return estimate, run["summary"]["peak_memory_mib"]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("text", type=Path, help="a text file of 20,000 words or more")
    given = flags.parse_args()
    errors: list[float] = []

    def row(api: str, size: str, bits: int, batch: int, length: int, others: Json) -> list[object]:
        job = {
            "task": "llm-pretrain",
            "model": f"HuggingFaceTB/SmolLM2-{size}-Instruct",
            "data_path": str(given.text.resolve()),
            "quant_bits": bits,
            "train_batch_size": batch,
            "max_length": length,
            "max_steps": 2,
            "valid_ratio": 0,
            "num_samples": 0,
        }
        estimate, measured = estimate_and_measure(api, job | others)
        errors.append(estimate / measured - 1)
        settings = " ".join(f"`{name}={json.dumps(value).strip(chr(34))}`" for name, value in others.items())
        return [size, bits or "None", batch, length, settings, f"{estimate:,}", f"{measured:,}", f"{errors[-1]:+.0%}"]

    with tempfile.TemporaryDirectory() as folder, serving(given.nibble, Path(folder)) as (url, _):
        header = ["SmolLM2", "Bits", "Batch", "Length", "Other", "Estimate, MiB", "Measured, MiB", "Error"]
        print_table(header, (row(f"{url}/api/v1", *job) for job in JOBS))
    if max(map(abs, errors)) > TOLERANCE:
        sys.exit(f"An estimate is off by more than {TOLERANCE:.0%}.")


if __name__ == "__main__":
    main()
