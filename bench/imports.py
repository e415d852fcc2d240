"""Runs the examples of LLaMA-Factory and ms-swift through `nibble import`, given a checkout of each.

It fails unless each example imports, or is refused only for features that Nibble lacks.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from programs import parser, print_table

LEAST_EXAMPLES = 10
USER_MISTAKE = 2

# These depend on something outside their checkout, which an error asks for.
INCOMPLETE = {
    "examples/extras/asft/llama2_full_asft.yaml": "its dataset is not in dataset_info.json",
    "examples/extras/asft/qwen2_full_asft.yaml": "its dataset is not in dataset_info.json",
    "examples/train_lora/qwen3_lora_sft_ray.yaml": "its dataset_info.json is on a hub",
    "examples/train/multi-node/dlc/train.sh": "a cluster sets its variables",
}

TRAINS = re.compile(r"^(do_train: true|llamafactory-cli train|swift (sft|pt|rlhf))\b", re.MULTILINE)
LACK = re.compile(r"Nibble lacks (.+?)(?:, which “|\. |, and )")


@dataclass
class Outcome:
    example: str
    result: str
    detail: str


def examples(checkout: Path) -> list[str]:
    """The files that train, by their paths in the checkout."""
    files = sorted(path for pattern in ("*.yaml", "*.sh") for path in (checkout / "examples").rglob(pattern))
    return [str(path.relative_to(checkout)) for path in files if TRAINS.search(path.read_text())]


def outcome_of(nibble: Path, checkout: Path, example: str) -> Outcome:
    if example in INCOMPLETE:
        return Outcome(example, "skipped", INCOMPLETE[example])
    command = [str(nibble), "import", example]
    environment = os.environ | {"LC_ALL": "en_US.UTF-8"}
    done = subprocess.run(command, cwd=checkout, env=environment, check=False, capture_output=True, text=True)
    if done.returncode == 0:
        job = json.loads(done.stdout)
        params, notes = job["params"], job["notes"]
        return Outcome(example, "imported", f"{params['task']}, {len(params)} parameters, {len(notes)} notes")
    # A setting's value may have line breaks, so an error ends only where the next begins.
    errors = [" ".join(error.split()) for error in re.split(r"(?m)^(?=error: )", done.stderr) if error]
    others = [error for error in errors if not LACK.search(error)]
    if done.returncode != USER_MISTAKE or others or not errors:
        return Outcome(example, "FAILED", f"exit {done.returncode}: {' '.join(others)[:300]}")
    lacks = dict.fromkeys(lack for error in errors for lack in LACK.findall(error))
    return Outcome(example, "lacks", "; ".join(lacks))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("llama_factory", type=Path)
    arguments.add_argument("ms_swift", type=Path)
    given = arguments.parse_args()
    faults = []
    totals: list[list[object]] = []
    results = ["imported", "lacks", "skipped", "FAILED"]
    for tool, checkout in (("LLaMA-Factory", given.llama_factory), ("ms-swift", given.ms_swift)):
        outcomes = [outcome_of(given.nibble.resolve(), checkout, example) for example in examples(checkout)]
        print_table([tool, "Result", "Detail"], ([one.example, one.result, one.detail] for one in outcomes))
        totals.append([tool, *(sum(one.result == result for one in outcomes) for result in results)])
        faults += [f"{tool}: {one.example}" for one in outcomes if one.result == "FAILED"]
        if sum(one.result != "skipped" for one in outcomes) < LEAST_EXAMPLES:
            faults.append(f"{checkout} has fewer than {LEAST_EXAMPLES} examples")
    print_table(["Tool", *results], totals)
    if faults:
        sys.exit("\n".join(["Failed:", *faults]))


if __name__ == "__main__":
    main()
