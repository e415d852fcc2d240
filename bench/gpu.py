"""Runs Nibble and a plain PEFT loop in turn on SmolLM2-1.7B's shape with random weights. It needs no network."""

import json
import math
import random
import string
import tempfile
from pathlib import Path

import torch
from programs import Json, parser, print_table, run_nibble, run_peer
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM

WARM_UP, TIMED = 5, 20
ROWS, LENGTH = 8, 512
FULL = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24, "vocab_size": 49152}
SMALL = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "vocab_size": 320}
END = "<|end|>"


def write_model(folder: Path, shape: dict[str, int]) -> None:
    """With a tokenizer that makes one token of each byte."""
    heads = shape["hidden_size"] // 64
    config = LlamaConfig(**shape, num_attention_heads=heads, tie_word_embeddings=True, eos_token_id=0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
    torch.cuda.empty_cache()
    entries = [END, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({entry: at for at, entry in enumerate(entries)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens([END])
    tokenizer.save(str(folder / "tokenizer.json"))


def compare(nibble: Path, job: Json) -> None:
    rows: list[tuple[str, float, int]] = []
    tokens = TIMED * ROWS * LENGTH
    for recomputation in ("off", "on"):
        ours = run_nibble(nibble, job | {"gradient_checkpointing": recomputation})
        for event in ours.events:
            if event["event"] == "warning":
                print("Warning:", event["message"]["text"])
        if ours.summary["tokens"] != (WARM_UP + TIMED) * ROWS * LENGTH:
            raise SystemExit("Nibble's rows were not all full.")
        seconds = sum(step["seconds_per_step"] for step in ours.steps()[WARM_UP:])
        theirs = run_peer("gpu_peer.py", json.dumps(job), WARM_UP, recomputation)
        rows.append((f"Nibble, recomputation {recomputation}", tokens / seconds, ours.summary["peak_memory_mib"]))
        if theirs.get("out_of_memory"):
            print(f"The peer ran out of memory with recomputation {recomputation}.")
        else:
            name = f"Peer in {theirs['base']}, recomputation {recomputation}"
            rows.append((name, tokens / theirs["seconds"], theirs["peak_memory_mib"]))
    best = max((speed for name, speed, _ in rows if name.startswith("Peer")), default=math.nan)
    print_table(
        [ours.summary["device"], "Tokens/s", "Against the peer's best", "Peak memory, MiB"],
        ([name, f"{speed:,.0f}", f"{speed / best:.2f}", f"{memory:,}"] for name, speed, memory in rows),
    )


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--small", action="store_true", help="a tiny model, to try the script on a CPU")
    given = flags.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model, text = Path(scratch, "model"), Path(scratch, "text.txt")
        write_model(model, SMALL if given.small else FULL)
        letters = random.Random(0)
        lines = ("".join(letters.choices(string.ascii_letters, k=LENGTH)) for _ in range((WARM_UP + TIMED + 1) * ROWS))
        text.write_text("\n".join(lines))
        job = {
            "task": "llm-pretrain",
            "model": str(model),
            "data_path": str(text),
            "quant_bits": 4,
            "mixed_precision": "bf16",
            "lora_rank": 16,
            "train_batch_size": ROWS,
            "max_length": LENGTH,
            "max_steps": WARM_UP + TIMED,
            "shuffle": False,
            "valid_ratio": 0,
            "num_samples": 0,
            "log_step": 1,
        }
        compare(given.nibble, job)


if __name__ == "__main__":
    main()
