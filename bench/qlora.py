"""Runs Nibble and the Python stack in turn on two QLoRA jobs, on the CPU.

Each side runs in float32, and in bf16 if the processor has it. Both models must be in the Hub's cache.
"""

import json
import sys
import time
from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import median

from programs import Json, output_of, parser, print_table, run_nibble, run_peer

COMMON = {
    "quant_bits": 4,
    "lora_rank": 16,
    "lora_alpha": 32,
    "epochs": 1,
    "learning_rate": 2e-4,
    "lr_scheduler": "constant",
    "warmup_ratio": 0,
    "weight_decay": 0,
    "shuffle": False,
    "valid_ratio": 0,
    "num_samples": 0,
    "log_step": 1,
    "device": "cpu",
}
WORKLOADS: dict[str, Json] = {
    "A": {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "max_train_rows": 32,
        "train_batch_size": 8,
        "max_length": 512,
    },
    "B": {
        "model": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        "max_train_rows": 2,
        "train_batch_size": 2,
        "max_length": 256,
    },
}
# The two sides draw different starting adapters, so only the first step's loss in float32 is the same to its last digits.
LOSS_TOLERANCES = {"f32": 2e-3, "bf16": 1e-2}
SETTINGS = {"f32": "no", "bf16": "bf16"}


@dataclass
class Figures:
    tokens_per_second: float
    peak_memory_mib: float
    seconds_to_first_step: float


# These are Nibble's figures, the peer's, and the operations for each token.
Round = tuple[Figures, Figures, float]


def operations_per_token(config: Json, rank: int, lengths: list[int], targets: int) -> float:
    """Of the products that no trainer can avoid."""
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    keys = hidden * config["num_key_value_heads"] // config["num_attention_heads"]
    layers = [(hidden, hidden)] * 2 + [(hidden, keys)] * 2 + [(hidden, inner)] * 3
    linear = sum(4 * inputs * outputs + 6 * rank * (inputs + outputs) for inputs, outputs in layers)
    attention = sum(6 * hidden * length**2 for length in lengths)
    blocks = config["num_hidden_layers"] * (linear * sum(lengths) + attention)
    return float(blocks + 4 * hidden * config["vocab_size"] * targets) / sum(lengths)


def run_both(nibble: Path, job: Json, precision: str) -> Round:
    ours = run_nibble(nibble, job | {"mixed_precision": SETTINGS[precision]})
    started = time.time()
    theirs = run_peer("qlora_peer.py", json.dumps(job), precision)

    tokens, losses = sum(theirs["lengths"]), [step["loss"] for step in ours.steps()]
    print("Losses:", *(" ".join(f"{loss:.4f}" for loss in side) + " |" for side in (losses, theirs["losses"])))
    differences = [abs(own / other - 1) for own, other in zip(losses, theirs["losses"], strict=True)]
    if ours.summary["tokens"] != tokens or max(differences) > LOSS_TOLERANCES[precision]:
        sys.exit("Nibble and the peer did not train alike, so their speeds cannot be compared.")
    return (
        Figures(ours.summary["tokens_per_second"], ours.summary["peak_memory_mib"], ours.seconds_to_first_step()),
        Figures(tokens / theirs["train_seconds"], theirs["peak_memory_mib"], theirs["first_step_at"] - started),
        operations_per_token(theirs["config"], job["lora_rank"], theirs["lengths"], ours.summary["target_tokens"]),
    )


def report(name: str, rounds: list[Round], peak_gflops: float | None) -> None:
    ours, theirs = (
        Figures(*map(median, zip(*map(astuple, side), strict=True)))
        for side in ([ours for ours, _, _ in rounds], [theirs for _, theirs, _ in rounds])
    )
    labels = ["Tokens/s", "Peak memory, MiB", "Seconds to the first step"]
    rows: list[list[object]] = [
        [label, f"{own:,.1f}", f"{other:,.1f}", f"{own / other:.2f}"]
        for label, own, other in zip(labels, astuple(ours), astuple(theirs), strict=True)
    ]
    if peak_gflops:
        shares = (side.tokens_per_second * rounds[0][2] / 1e9 / peak_gflops for side in (ours, theirs))
        rows.append([f"Share of the peak of {peak_gflops:.0f} GFLOP/s", *(f"{share:.0%}" for share in shares), ""])
    print_table([f"{name}, median of {len(rounds)}", "Nibble", "Peer", "Ratio"], rows)
    print("Ratios of speed:", *(f"{own.tokens_per_second / other.tokens_per_second:.2f}" for own, other, _ in rounds))


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("data", type=Path, help="a JSON array of Alpaca rows")
    flags.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    flags.add_argument("--rounds", type=int, default=3)
    given = flags.parse_args()

    machine, *products = output_of(given.nibble.with_name("nibble-trainer"), "rates")
    print_table(list(products[0]), ([f"{figure:.0f}" for figure in product.values()] for product in products))
    for name in given.workloads:
        job = COMMON | WORKLOADS[name] | {"data_path": str(given.data)}
        print()
        peaks = {"f32": machine["peak_gflops"]} | ({"bf16": peak} if (peak := machine["bf16_peak_gflops"]) else {})
        rounds = [{own: run_both(given.nibble, job, own) for own in peaks} for _ in range(given.rounds)]
        for precision, peak in peaks.items():
            report(f"{name} in {precision}", [own[precision] for own in rounds], peak)
        default = list(peaks)[-1]
        ratios = [
            own[default][0].tokens_per_second / max(theirs.tokens_per_second for _, theirs, _ in own.values())
            for own in rounds
        ]
        print(
            f"\nNibble's default against the peer's better mode: {median(ratios):.2f}, of",
            *map("{:.2f}".format, ratios),
        )


if __name__ == "__main__":
    main()
