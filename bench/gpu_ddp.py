"""Trains one job on two GPUs over NCCL, and compares its losses with one GPU's that accumulates the same batches."""

import sys
from pathlib import Path

from programs import parser, print_table, run_nibble
from random_model import qlora_job

STEPS = 6
# Flash attention's backward pass adds in an order that varies, so two runs never agree exactly.
TOLERANCE = 2e-3


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("model", type=Path, help="a model that random_model.py has written")
    given = flags.parse_args()
    job = qlora_job(given.model, STEPS)
    one, two = (run_nibble(given.nibble, job | {name: 2}) for name in ("gradient_accumulate_step", "num_processes"))
    losses = [(alone["loss"], shared["loss"]) for alone, shared in zip(one.steps(), two.steps(), strict=True)]
    print_table(["One GPU's loss", "Two GPUs' loss"], ([f"{alone:.5f}", f"{shared:.5f}"] for alone, shared in losses))
    if any(abs(shared / alone - 1) > TOLERANCE for alone, shared in losses):
        sys.exit(f"The losses differ by more than {TOLERANCE:.1%}.")


if __name__ == "__main__":
    main()
