"""Writes a model with random weights, and text for it, so that the benchmarks need no network."""

import argparse
import random
import string
from pathlib import Path

from programs import Json

ROWS, LENGTH = 8, 512
LINES = 256
END = "<|end|>"
# These are the shapes of SmolLM2-1.7B, of SmolLM2-135M, and of a model that a CPU trains in a moment.
SHAPES: dict[str, Json] = {
    "1.7B": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24, "num_key_value_heads": 32},
    "135M": {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_key_value_heads": 3},
    "tiny": {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "num_key_value_heads": 1},
    # A mixture of 1.0B parameters, of which a token uses 0.3B.
    "mixture": {
        "model_type": "qwen3_moe",
        "hidden_size": 1024,
        "num_hidden_layers": 18,
        "num_key_value_heads": 8,
        "num_experts": 32,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "norm_topk_prob": True,
    },
    # These are the layers of Qwen3.5-0.8B, which have 0.5B parameters.
    "qwen3.5": {
        "model_type": "qwen3_5_text",
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_value_heads": 16,
    },
}


def write_model(folder: Path, size: str) -> None:
    """The tokenizer makes one token of each byte, so a line of `text.txt` fills a row."""
    # Only the process that writes a model should load PyTorch, which would otherwise hold memory on the card.
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import AutoConfig, AutoModelForCausalLM

    shape = {"model_type": "llama", "num_attention_heads": SHAPES[size]["hidden_size"] // 64} | SHAPES[size]
    vocab_size = 320 if size == "tiny" else 49152
    config = AutoConfig.for_model(**shape, vocab_size=vocab_size, tie_word_embeddings=True, eos_token_id=0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    entries = [END, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({entry: at for at, entry in enumerate(entries)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([END])
    tokenizer.save(str(folder / "tokenizer.json"))
    letters = random.Random(0)
    lines = ("".join(letters.choices(string.ascii_letters, k=LENGTH)) for _ in range(LINES))
    (folder / "text.txt").write_text("\n".join(lines))


def qlora_job(folder: Path, steps: int) -> Json:
    """Returns an NF4 job of full rows on a model that `write_model` wrote. Its precision is left at the default."""
    return {
        "task": "llm-pretrain",
        "model": str(folder),
        "data_path": str(folder / "text.txt"),
        "quant_bits": 4,
        "lora_rank": 16,
        "train_batch_size": ROWS,
        "max_length": LENGTH,
        "max_steps": steps,
        "shuffle": False,
        "valid_ratio": 0,
        "num_samples": 0,
        "log_step": 1,
    }


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("folder", type=Path, help="each model goes into a folder here that is named for its size")
    flags.add_argument("sizes", nargs="+", choices=SHAPES)
    given = flags.parse_args()
    for name in given.sizes:
        write_model(given.folder / name, name)
