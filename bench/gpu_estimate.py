"""Holds the memory estimate to the measured peaks on a GPU, for models that random_model.py has written."""

import sys
import tempfile
from pathlib import Path

from estimate import estimate_and_measure
from programs import Json, parser, print_table, serving
from random_model import qlora_job

# The first model trains with each of these, and any other model with the first only.
SETTINGS: list[Json] = [
    {},
    {"gradient_checkpointing": "on"},
    {"mixed_precision": "no"},
    {"quant_bits": 8},
    {"quant_bits": 2, "quant_method": "hqq"},
    {"quant_bits": 0, "tuner": "full"},
    {"use_dora": True, "train_batch_size": 2},
]
IMAGE_JOB: Json = {"task": "image-classification", "model": "resnet20", "data_path": "sample:shapes", "max_steps": 2}


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("models", type=Path, nargs="+")
    given = flags.parse_args()
    jobs = [(given.models[0], settings) for settings in SETTINGS] + [(model, {}) for model in given.models[1:]]
    exceeded: list[str] = []

    def row(api: str, model: str, settings: Json, job: Json) -> list[object]:
        estimate, measured = estimate_and_measure(api, job | settings)
        shown = " ".join(f"`{name}={value}`" for name, value in settings.items())
        if measured > estimate:
            exceeded.append(f"{model} {shown}".strip())
        return [model, shown, f"{estimate:,}", f"{measured:,}", f"{estimate / measured - 1:+.0%}"]

    with tempfile.TemporaryDirectory() as folder, serving(given.nibble, Path(folder)) as (url, _):
        named = [(model.name, settings, qlora_job(model.resolve(), 2)) for model, settings in jobs]
        header = ["Model", "Settings", "Estimate, MiB", "Measured, MiB", "Error"]
        print_table(header, (row(f"{url}/api/v1", *job) for job in [*named, ("resnet20", {}, IMAGE_JOB)]))
    if exceeded:
        sys.exit(f"These jobs took more than their estimate: {'; '.join(exceeded)}.")


if __name__ == "__main__":
    main()
