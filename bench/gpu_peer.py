"""A plain training loop of transformers, PEFT and bitsandbytes, on random tokens. Prints one line of JSON."""

import json
import resource
import sys
import time
from importlib.util import find_spec
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig


def main(job: dict[str, Any], warm_up: int, recomputes: bool, dtype: torch.dtype) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    nf4 = None
    if find_spec("bitsandbytes"):
        nf4 = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    model = AutoModelForCausalLM.from_pretrained(job["model"], quantization_config=nf4, dtype=dtype)
    model = model.to(device)
    if recomputes:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    lora = LoraConfig(r=job["lora_rank"], target_modules="all-linear", task_type="CAUSAL_LM")
    model = get_peft_model(model, lora).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=2e-4, fused=True)
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)

    ends = []
    for _ in range(job["max_steps"]):
        ids = torch.randint(256, (job["train_batch_size"], job["max_length"]), device=device)
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        # It waits for the step.
        loss.item()
        ends.append(time.perf_counter())
    on_host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    figures = {
        "seconds": ends[-1] - ends[warm_up - 1],
        "peak_memory_mib": (torch.cuda.max_memory_allocated() if device == "cuda" else on_host) >> 20,
        "base": "NF4" if nf4 else "floats, for want of bitsandbytes",
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "on", getattr(torch, sys.argv[4]))
    except torch.OutOfMemoryError:
        print(json.dumps({"out_of_memory": True}))
