"""LoRA on a CPU with transformers and PEFT, on the rows of a random model. Prints one line of JSON.

The arguments are Nibble's job, the dtype, and `nf4` or `float` for the linear layers. bitsandbytes does not quantize
routed experts. Nothing is recomputed or padded.
"""

import json
import resource
import sys
import time
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, BitsAndBytesConfig


def main(job: dict[str, Any], dtype_name: str, weights: str) -> None:
    dtype = getattr(torch, dtype_name)
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
    )
    options = {"quantization_config": nf4} if weights == "nf4" else {}
    model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=dtype, device_map="cpu", **options)
    linears = [key for key, module in model.named_modules() if isinstance(module, torch.nn.Linear) and "layers" in key]
    stacks = [key for key, _ in model.named_parameters() if ".experts." in key]
    lora = LoraConfig(r=job["lora_rank"], lora_alpha=32, target_modules=linears, target_parameters=stacks or None)
    model = get_peft_model(model, lora).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=2e-4, weight_decay=0, fused=True)
    tokenizer = Tokenizer.from_file(str(Path(job["model"], "tokenizer.json")))
    lines = Path(job["data_path"]).read_text().split()[: job["max_steps"] * job["train_batch_size"]]
    rows = torch.tensor([tokenizer.encode(line).ids for line in lines])

    started = time.time()
    for batch in rows.split(job["train_batch_size"]):
        for row in batch.split(1):
            (model(input_ids=row, labels=row, use_cache=False).loss / len(batch)).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
    figures = {
        "tokens_per_second": rows.numel() / (time.time() - started),
        "peak_memory_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "trained_parameters": sum(parameter.numel() for parameter in trained),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), *sys.argv[2:])
