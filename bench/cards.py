"""Trains small random models, and loads each result in Python by running the snippet of its own model card.

The models are multimodal checkpoints on text alone, ModernBERT on each of its tasks, and a decoder as an embedder.
Each is trained with LoRA, with LoRA on a 4-bit base, and in full. The result and its merged export must have the run's
loss, and a multimodal one must still have every tensor of the base.
"""

import contextlib
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from programs import HERE, Json, output_of, parser, print_table

FIXTURES = HERE.parent / "tests/fixtures"
TEXTS = ["the quick brown fox jumps over a dog", "where is it?", "hello there", "no"]
OTHERS = ["a dog", "over there", "hi", "yes or no"]
# With double quantization, the loss in bitsandbytes differs from the run's by up to 2e-4, which could hide a mistake.
QLORA = {"quant_bits": 4, "bnb_4bit_use_double_quant": False}
WAYS: dict[str, Json] = {"LoRA": {}, "QLoRA": QLORA, "Full": {"tuner": "full", "learning_rate": 1e-3}}
# On some processors, bitsandbytes dequantizes a matrix wrongly unless its rows are whole blocks of 64.
WIDE = {"hidden_size": 64, "intermediate_size": 64}
WIDTHS = WIDE | {"head_dim": 16, "hidden_size_per_layer_input": 64}
TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
SIGLIP = {"vision_config": TOWER | {"image_size": 8}, "mm_tokens_per_image": 4}
QWEN = {
    "vision_config": {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
}
GEMMA4 = {
    "vision_config": TOWER | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 4},
    "audio_config": {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "output_proj_dims": 32},
}
# Each wrapper has the fixture of its language model, and its other settings.
WRAPPERS: dict[str, tuple[str, Json]] = {
    "gemma3": ("gemma3", SIGLIP),
    "mistral3": ("ministral3", {"vision_config": TOWER | {"model_type": "pixtral"}, "tie_word_embeddings": False}),
    "qwen3_5": ("qwen3-5", QWEN),
    "qwen3_5_moe": ("qwen3-5-moe", QWEN),
    "gemma4": ("gemma4", GEMMA4),
    "idefics3": ("llama", {"vision_config": TOWER | {"image_size": 8}, "image_token_id": 1}),
}


@dataclass
class Task:
    rows: list[Json]
    # This is given the variables that a snippet has defined.
    loss: Callable[[Json], Any]


def next_token_loss(loaded: Json) -> Any:
    ids = torch.tensor([[*loaded["tokenizer"](TEXTS[0]).input_ids, loaded["tokenizer"].eos_token_id]])
    return loaded["model"](input_ids=ids, labels=ids).loss


def tokenized(loaded: Json, *texts: Any, **options: Any) -> Any:
    return loaded["tokenizer"](*texts, padding=True, return_tensors="pt", return_token_type_ids=False, **options)


def class_loss(loaded: Json) -> Any:
    labels = [loaded["model"].config.label2id[label] for label in "abab"]
    return loaded["model"](**tokenized(loaded, TEXTS), labels=torch.tensor(labels)).loss


def regression_loss(loaded: Json) -> Any:
    return loaded["model"](**tokenized(loaded, TEXTS), labels=torch.tensor([-1.0, 1, -1, 1])).loss


def tag_loss(loaded: Json) -> Any:
    batch = tokenized(loaded, [TEXTS[0].split()], is_split_into_words=True)
    labels = torch.full_like(batch.input_ids, -100)
    for word, tag in enumerate(["O", "B-x"] * 4):
        labels[0, batch.word_to_tokens(0, word).start] = loaded["model"].config.label2id[tag]
    return loaded["model"](**batch, labels=labels).loss


def answer_loss(loaded: Json) -> Any:
    batch = tokenized(loaded, TEXTS[1], TEXTS[0])
    start, end = (torch.tensor([batch.char_to_token(0, character, 1)]) for character in (16, 18))
    return loaded["model"](**batch, start_positions=start, end_positions=end).loss


def ranking_loss(loaded: Json) -> Any:
    queries = loaded["model"].encode_query(TEXTS, convert_to_tensor=True)
    documents = loaded["model"].encode_document(OTHERS, convert_to_tensor=True)
    return torch.nn.functional.cross_entropy(20 * queries @ documents.T, torch.arange(len(TEXTS)))


TASKS = {
    "llm-sft": Task([{"text": TEXTS[0]}], next_token_loss),
    "text-classification": Task([{"text": text, "label": "ab"[at % 2]} for at, text in enumerate(TEXTS)], class_loss),
    "text-regression": Task(
        [{"text": text, "target": at % 2 * 2 - 1} for at, text in enumerate(TEXTS)], regression_loss
    ),
    "token-classification": Task([{"tokens": TEXTS[0].split(), "tags": ["O", "B-x"] * 4}], tag_loss),
    "extractive-qa": Task(
        [{"context": TEXTS[0], "question": TEXTS[1], "answers": {"text": ["fox"], "answer_start": [16]}}], answer_loss
    ),
    "sentence-embedding": Task(
        [{"sentence1": first, "sentence2": second} for first, second in zip(TEXTS, OTHERS, strict=True)], ranking_loss
    ),
}
CASES = [(name, "llm-sft") for name in WRAPPERS]
CASES += [(name, "text-classification") for name in ["gemma3", "qwen3_5"]]
CASES += [("modernbert", task) for task in list(TASKS)[1:]] + [("qwen3-embedding", "sentence-embedding")]


def save_model(name: str, folder: Path) -> None:
    """Saves a random model in float32, so that merging rounds nothing."""
    if name in WRAPPERS:
        fixture, settings = WRAPPERS[name]
        text_config = json.loads((FIXTURES / fixture / "config.json").read_text())
        text_config |= {key: value for key, value in WIDTHS.items() if text_config.get(key)}
        auto, config = (
            tf.AutoModelForImageTextToText,
            tf.AutoConfig.for_model(name, text_config=text_config, **settings),
        )
        shutil.copytree(FIXTURES / "llama", folder, ignore=shutil.ignore_patterns("*.safetensors"))
        tokenizer = json.loads((folder / "tokenizer_config.json").read_text())
        (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer | {"tokenizer_class": "TokenizersBackend"}))
    elif name == "modernbert":
        auto, config = tf.AutoModelForMaskedLM, tf.AutoConfig.from_pretrained(FIXTURES / name, num_labels=2, **WIDE)
        tf.AutoTokenizer.from_pretrained(FIXTURES / "bert").save_pretrained(folder)
    else:
        auto, config = tf.AutoModel, tf.AutoConfig.from_pretrained(FIXTURES / name)
        shutil.copytree(FIXTURES / name, folder)
    torch.manual_seed(1)
    model = auto.from_config(config, dtype=torch.float32)
    for key, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=float(parameter.dim() == 1 and key.endswith("weight")), std=0.15)
    model.save_pretrained(folder)


def run_snippet(folder: Path) -> Json:
    loaded: Json = {}
    with contextlib.chdir(folder):
        exec(re.findall(r"```python\n(.*?)```", Path("README.md").read_text(), re.DOTALL)[0], loaded)  # noqa: S102
    for module in loaded["model"].eval().modules():
        # Otherwise some processors would compute in bf16.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return loaded


def keeps_towers(model: Any, base: Path) -> bool:
    original = tf.AutoModelForImageTextToText.from_pretrained(base).state_dict()
    towers = [key for key in original if not re.search("language_model|text_model|lm_head", key)]
    return bool(towers) and all(torch.equal(model.state_dict()[key], original[key]) for key in towers)


def try_case(nibble: Path, name: str, task: str, way: str, folder: Path) -> list[object]:
    base, run, data = folder / "base", folder / "run", folder / "data.jsonl"
    save_model(name, base)
    data.write_text("".join(json.dumps(row) + "\n" for row in TASKS[task].rows))
    job = {"task": task, "model": str(base), "data_path": str(data), "valid_path": str(data), "num_samples": 0}
    job["mixed_precision"] = "no"
    (folder / "job.json").write_text(json.dumps(job | {"epochs": 3, "learning_rate": 3e-3} | WAYS[way]))
    [summary] = output_of(nibble, "train", folder / "job.json", "--output-dir", run)
    into = ["--merge-into", "dequantized"] if way == "QLoRA" else []
    output_of(nibble, "export", run, "--format", "merged", *into, "--output", folder / "merged")
    # sentence-transformers would put the adapter on a float base, and transformers leaves experts in float.
    is_comparable = way != "QLoRA" or not (task == "sentence-embedding" or name.endswith("_moe"))
    loaded = [run_snippet(path) for path in [run / "model", folder / "merged"][not is_comparable :]]
    loss, losses = summary["eval"]["loss"], [float(TASKS[task].loss(one)) for one in loaded]
    passes = all(abs(own - loss) < 1e-4 for own in losses)
    passes &= name not in WRAPPERS or keeps_towers(loaded[-1]["model"], base)
    shown = [f"{losses[0]:.5f}" if is_comparable else "", f"{losses[-1]:.5f}"]
    return [name, task, way, f"{loss:.5f}", *shown, "yes" if passes else "no"]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("names", nargs="*", help="the models to try, and otherwise all")
    arguments = options.parse_args()
    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    rows = []
    for name, task in CASES:
        for way in WAYS if name in (arguments.names or [name]) else []:
            with tempfile.TemporaryDirectory() as folder, torch.no_grad():
                rows.append(try_case(arguments.nibble, name, task, way, Path(folder)))
    print_table(["Model", "Task", "Tuning", "The run's loss", "The result", "Merged", "Passes"], rows)
    sys.exit(any(row[-1] != "yes" for row in rows))


if __name__ == "__main__":
    main()
