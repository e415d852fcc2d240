"""QLoRA on a CPU with TRL, PEFT and bitsandbytes, at their fastest there. Prints one line of JSON.

Nothing is recomputed, and each row is a batch of its own, so that nothing is padded.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, TrainerCallback
from trl import SFTConfig, SFTTrainer

IGNORED = -100


class Clock(TrainerCallback):
    """Counts the steps' time alone, as Nibble does."""

    def __init__(self) -> None:
        self.begun: list[float] = []
        self.seconds = 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.begun.append(time.time())

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds += time.time() - self.begun[-1]


def encode(tokenizer: Any, row: dict[str, str], max_length: int) -> dict[str, list[int]]:
    """An Alpaca row. The targets are the reply and its end-of-turn token."""
    asked = [{"role": "user", "content": "\n".join(filter(None, [row["instruction"], row.get("input")]))}]
    prompt = tokenizer.apply_chat_template(asked, tokenize=False, add_generation_prompt=True)
    whole = tokenizer.apply_chat_template([*asked, {"role": "assistant", "content": row["output"]}], tokenize=False)
    prompt_ids, ids = tokenizer([prompt, whole], add_special_tokens=False).input_ids
    end = len(ids) - ids[::-1].index(tokenizer.eos_token_id)
    labels = [token if len(prompt_ids) <= at < end else IGNORED for at, token in enumerate(ids)]
    return {"input_ids": ids[:max_length], "labels": labels[:max_length]}


def main(job: dict[str, Any], in_bf16: bool) -> None:
    dtype = torch.bfloat16 if in_bf16 else torch.float32
    tokenizer = AutoTokenizer.from_pretrained(job["model"])
    data = json.loads(Path(job["data_path"]).read_text(encoding="utf-8"))
    rows = [encode(tokenizer, row, job["max_length"]) for row in data[: job["max_train_rows"]]]
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )
    model = AutoModelForCausalLM.from_pretrained(job["model"], quantization_config=nf4, dtype=dtype, device_map="cpu")
    lora = LoraConfig(
        r=job["lora_rank"], lora_alpha=job["lora_alpha"], target_modules="all-linear", task_type="CAUSAL_LM"
    )
    clock = Clock()
    with tempfile.TemporaryDirectory() as scratch:
        settings = SFTConfig(
            output_dir=scratch,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=job["train_batch_size"],
            gradient_checkpointing=False,
            train_sampling_strategy="sequential",
            num_train_epochs=1,
            learning_rate=job["learning_rate"],
            lr_scheduler_type="constant",
            max_length=job["max_length"],
            bf16=in_bf16,
            use_cpu=True,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = SFTTrainer(
            model=model,
            args=settings,
            processing_class=tokenizer,
            train_dataset=Dataset.from_list(rows),
            peft_config=lora,
            callbacks=[clock],
        )
        trainer.train()
    figures = {
        "lengths": [len(row["input_ids"]) for row in rows],
        "first_step_at": clock.begun[0],
        "train_seconds": clock.seconds,
        "peak_memory_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
        "config": model.config.to_dict() | {"quantization_config": None},
    }
    print(json.dumps(figures, default=str))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), sys.argv[2] == "bf16")
