"""Trains a small model of each vision-language family, and loads the results in transformers and PEFT.

The adapter, the merged model and the fully tuned model must each have their run's loss, on a chat about three images
that goes through the processor saved with the result.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from PIL import Image
from programs import HERE, output_of, parser, print_table
from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor
from transformers.utils import logging

FIXTURES = HERE.parent / "tests/fixtures/vlm"
CHATS = FIXTURES / "chats"


def load(path: Path) -> Any:
    return AutoModelForImageTextToText.from_pretrained(path, dtype=torch.float32)


def loss_of(model: Any, result: Path) -> float:
    processor = AutoProcessor.from_pretrained(result)
    processor.image_processor = AutoImageProcessor.from_pretrained(result, backend="pil")
    messages = json.loads((CHATS / "metadata.jsonl").read_text())["messages"]

    def encode(turns: int, is_prompt: bool) -> Any:
        parts = [part for turn in messages[:turns] if isinstance(turn["content"], list) for part in turn["content"]]
        images = [Image.open(CHATS / part["path"]) for part in parts if part["type"] == "image"]
        text = processor.apply_chat_template(messages[:turns], add_generation_prompt=is_prompt)
        return processor(images=images, text=text, return_tensors="pt")

    whole = encode(len(messages), False)
    labels = torch.full_like(whole["input_ids"], -100)
    for at in (at for at, turn in enumerate(messages) if turn["role"] == "assistant"):
        start, end = (len(one["input_ids"][0]) for one in (encode(at, True), encode(at + 1, False)))
        labels[0, start:end] = whole["input_ids"][0, start:end]
    return float(model(**whole, labels=labels).loss)


def try_family(nibble: Path, name: str, folder: Path) -> list[object]:
    def train(run: str, *flags: object) -> float:
        job = ["--task", "vlm", "--model", FIXTURES / name, "--data-path", CHATS, "--valid-path", CHATS]
        usual = ["--quant-bits", 0, "--epochs", 3, "--learning-rate", 3e-3, "--num-samples", 0]
        [summary] = output_of(
            nibble, "train", *job, *usual, *flags, "--mixed-precision", "no", "--output-dir", folder / run
        )
        return float(summary["eval"]["loss"])

    with_lora = train("lora", "--train-vision", "true", "--image-size", 32)
    in_full = train("full", "--tuner", "full")
    output_of(nibble, "export", folder / "lora", "--format", "merged", "--output", folder / "merged")
    adapted = loss_of(PeftModel.from_pretrained(load(FIXTURES / name), folder / "lora/model"), folder / "lora/model")
    merged, full = (loss_of(load(path), path) for path in (folder / "merged", folder / "full/model"))
    # The merged weights are rounded to the base's bfloat16.
    passes = abs(adapted - with_lora) < 1e-4 and abs(merged - with_lora) < 0.02 and abs(full - in_full) < 1e-4
    return [name, *(f"{loss:.4f}" for loss in (with_lora, adapted, merged, in_full, full)), "yes" if passes else "no"]


def main() -> None:
    options = parser(__doc__)
    families = sorted(path.parent.name for path in FIXTURES.glob("*/config.json"))
    options.add_argument("names", nargs="*", default=families, help="the fixtures to try")
    arguments = options.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    rows = []
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            rows.append(try_family(arguments.nibble, name, Path(folder)))
    print_table(["Fixture", "LoRA's loss", "In PEFT", "Merged", "Full tuning's", "In transformers", "Passes"], rows)
    sys.exit(any(row[-1] != "yes" for row in rows))


if __name__ == "__main__":
    main()
