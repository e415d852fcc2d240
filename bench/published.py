"""Runs Nibble's check on published checkpoints without their weights, and compares the parameter counts.

FOLDER holds a folder for each checkpoint, with its `config.json`, and with its `model.safetensors.index.json` and its
other small files where they are at hand. A line `parameters: N` in a file `SOURCES` there gives the published count.
A mock hub serves these files and lists the weights, so the check is that of a model that has not been downloaded.

Nibble counts the language model. That must equal transformers' count on the meta device. The published count also
covers what a text task does not load, which is counted here from transformers' modules. The check also looks the
model's tensors up in the index.
"""

import json
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

import torch
import transformers
from modelscope_mock import Mock, files_of, mocking
from programs import HERE, Json, call, parser, print_table, serving

INDEX = "model.safetensors.index.json"
TOWERS = re.compile(
    r"(model\.)?(visual|vision_\w+|audio_tower|embed_vision|embed_audio|multi_modal_projector|connector)\."
)


def on_meta_device(folder: Path) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    with torch.device("meta"):
        # A language model that was saved by itself may still name the class that it came from.
        if config.model_type.endswith("_text"):
            return transformers.AutoModelForCausalLM.from_config(config)
        return getattr(transformers, config.architectures[0])(config)


def task_of(folder: Path, model: Any) -> str:
    if "Embedding" in folder.name:
        return "sentence-embedding"
    return "llm-sft" if model.can_generate() else "text-classification"


def count_parts(model: Any, task: str, settings: Json) -> Counter[str]:
    """Counts the elements of each part that a checkpoint of this model stores."""
    parts: Counter[str] = Counter()
    body = tuple(f"{model.base_model_prefix}.{name}" for name, _ in model.base_model.named_parameters())
    for name, parameter in model.named_parameters():
        if TOWERS.match(name):
            parts["encoders"] += parameter.numel()
        elif task == "llm-sft" or name in body:
            parts["language model"] += parameter.numel()
        elif task == "text-classification":
            parts["masked-token head"] += parameter.numel()
    stored = model.state_dict()
    parts["buffers"] = sum(buffer.numel() for name, buffer in model.named_buffers() if name in stored)
    # transformers leaves out the multi-token prediction layers. Each is a layer like the last one, with a projection of
    # two hidden states and three norms. In DeepSeek's layout it has its own embedding and head too.
    text = settings.get("text_config", settings)
    hidden, table = text["hidden_size"], text.get("vocab_size", 0) * text["hidden_size"]
    for key, tables in [("mtp_num_hidden_layers", 0), ("num_nextn_predict_layers", 2)]:
        if text.get(key) and not settings["model_type"].endswith("_text"):
            last = model.get_decoder().layers[-1]
            layer = sum(tensor.numel() for tensor in last.state_dict().values())
            parts["multi-token prediction"] = text[key] * (layer + 2 * hidden**2 + 3 * hidden + tables * table)
    return parts


def describe_index(folder: Path) -> str:
    if not (folder / INDEX).is_file():
        return "none at hand"
    return f"{len(json.loads((folder / INDEX).read_text())['weight_map']):,} tensors"


def check(url: str, folder: Path, task: str, scratch: Path) -> int | str:
    """Returns Nibble's parameter count, or the reason why its check refuses the model."""
    rows: dict[str, list[Json]] = {
        "llm-sft": [{"prompt": "1+1?", "response": str(number)} for number in range(8)],
        "text-classification": [{"text": str(number), "label": number % 2} for number in range(8)],
        "sentence-embedding": [{"anchor": str(number), "positive": f"{number}!"} for number in range(8)],
    }
    data = scratch / f"{task}.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows[task]))
    job = {"task": task, "hub": "modelscope", "model": f"published/{folder.name}", "data_path": str(data)}
    if not (folder / "tokenizer.json").is_file():
        job["tokenizer"] = str(HERE.parent / "tests/fixtures/llama")
    try:
        return int(call(f"{url}/api/v1/jobs/check", job)["estimate"]["parameters"])
    except HTTPError as error:
        return f"refused: {json.load(error)['errors'][0]['message']}"


def compare(url: str, folder: Path, scratch: Path) -> list[object]:
    settings = json.loads((folder / "config.json").read_text())
    model = on_meta_device(folder)
    task = task_of(folder, model)
    parts = count_parts(model, task, settings)
    nibble, expected = check(url, folder, task, scratch), parts.pop("language model")
    sources = (folder / "SOURCES").read_text() if (folder / "SOURCES").is_file() else ""
    stated = re.search(r"^parameters: (\d+)$", sources, re.MULTILINE)
    unloaded = ", ".join(f"{name} {count:,}" for name, count in parts.items() if count)
    return [
        folder.name,
        f"`{settings['model_type']}`",
        describe_index(folder),
        f"{nibble:,}" if isinstance(nibble, int) else nibble,
        unloaded,
        f"{int(stated[1]):,}" if stated else "",
        f"{int(stated[1]) - expected - parts.total():,}" if stated else "",
        "yes" if nibble == expected else f"no: {expected:,}",
    ]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("folder", type=Path, metavar="FOLDER")
    options = arguments.parse_args()
    transformers.logging.set_verbosity_error()
    folders = sorted(config.parent for config in options.folder.glob("*/config.json"))
    if not folders:
        arguments.error(f"no folder in {options.folder} has a config.json")
    repositories = {f"models/published/{folder.name}": files_of(folder) for folder in folders}
    for files in repositories.values():
        index = files.get(INDEX)
        files.update(
            dict.fromkeys(json.loads(index.read_text())["weight_map"].values() if index else ["model.safetensors"])
        )
    with tempfile.TemporaryDirectory() as scratch, mocking(Mock(repositories)) as mock:
        os.environ.update(
            MODELSCOPE_ENDPOINT=mock.url, MODELSCOPE_CACHE=scratch, MODELSCOPE_API_TOKEN="", HF_HUB_OFFLINE="0"
        )
        with serving(options.nibble, Path(scratch)) as (url, _):
            rows = [compare(url, folder, Path(scratch)) for folder in folders]
    header = ["Checkpoint", "`model_type`", "Index", "Nibble's count", "Not loaded", "Published", "Remainder"]
    print_table([*header, "As in transformers"], rows)
    sys.exit(any(row[-1] != "yes" for row in rows))


if __name__ == "__main__":
    main()
