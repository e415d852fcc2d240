"""Trains one chat job, and holds its exports to transformers, llama.cpp and OpenAI's client.

It needs llama.cpp's `llama-server` on PATH.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from openai import OpenAI
from programs import QUIET, Json, call, parser, print_table, serving
from transformers import AutoModelForCausalLM, AutoTokenizer

TEXTS = [
    "It's 3.14159, isn't it?  They'LL say:\n\n1. one\n2. two   42\tend ",
    "量化训练让模型更小、更快。2026 年 12 月，第 3 版（测试）🙂",
]
QUESTIONS = ["What is the capital of France?", "Name three primary colors.", "Say hello in Chinese: 你好"]
MOST_TOKENS = 800


def user_turn(row: Json) -> Json:
    return {"role": "user", "content": "\n".join(filter(None, [row["instruction"], row.get("input")]))}


def loss_in_transformers(folder: str, rows: list[Json]) -> float:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for layer in model.modules():
        if hasattr(layer, "compute_dtype"):
            # On a CPU, half precision is emulated.
            layer.compute_dtype = torch.float32
    total, targets = 0.0, 0
    for row in rows:
        prompt = tokenizer.apply_chat_template([user_turn(row)], add_generation_prompt=True)["input_ids"]
        chat = tokenizer.apply_chat_template([user_turn(row), {"role": "assistant", "content": row["output"]}])
        ids = chat["input_ids"]
        end = max(at for at, token in enumerate(ids) if token in model.generation_config.eos_token_id) + 1
        # bitsandbytes' own CPU path for inference rounds to bfloat16.
        logits = model.train()(torch.tensor([ids[:end]])).logits[0, len(prompt) - 1 : -1].detach()
        total += torch.nn.functional.cross_entropy(logits, torch.tensor(ids[len(prompt) : end]), reduction="sum").item()
        targets += end - len(prompt)
    return total / targets


@contextmanager
def llama_server(gguf: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "--jinja", "-m", gguf, "--host", "127.0.0.1", "--port", str(port), "-c", "1024"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            url, is_ready = f"http://127.0.0.1:{port}", False
            while not is_ready:
                if process.poll() is not None:
                    sys.exit(f"llama.cpp did not load {gguf}")
                time.sleep(0.2)
                with suppress(OSError):
                    is_ready = bool(call(f"{url}/health"))
            yield url
        finally:
            process.kill()


def ask(url: str, question: str, **options: Any) -> Any:
    client = OpenAI(base_url=f"{url}/v1", api_key="none")
    messages = [{"role": "user", "content": question}]
    return client.chat.completions.create(
        model="job-1", messages=messages, temperature=0, max_tokens=MOST_TOKENS, **options
    )


def answers(url: str) -> list[tuple[str, str, int]]:
    """Each one's text, why it ended, and its prompt's length."""
    replies = [ask(url, question) for question in QUESTIONS]
    return [(one.choices[0].message.content, one.choices[0].finish_reason, one.usage.prompt_tokens) for one in replies]


def check_transformers(api: str, rows: list[Json], run_loss: float) -> bool:
    table: list[list[object]] = []
    is_close = False
    for kind in ("merged", "bnb"):
        for base in ("dequantized", "original"):
            export = call(f"{api}/jobs/1/exports", {"format": kind, "merge_into": base})
            loss, own = loss_in_transformers(export["path"], rows), export["check"] and export["check"]["loss"]
            table.append([kind, base, f"{export['bytes'] / 2**20:.0f}", f"{loss:.4f}", f"{own:.4f}" if own else ""])
            is_close |= (kind, base) == ("merged", "dequantized") and abs(loss - run_loss) < 0.01
    print_table(["Export", "Merged into", "MiB", "Loss in transformers", "As Nibble shows it"], table)
    return is_close


def check_llama_cpp(api: str, own: list[tuple[str, str, int]]) -> bool:
    tokenizer = AutoTokenizer.from_pretrained(call(f"{api}/jobs/1")["params"]["model"])
    expected = [tokenizer.encode(text, add_special_tokens=False) for text in TEXTS]
    table: list[list[object]] = []
    passes = True
    for kind in ("f16", "q8_0", "q4_0"):
        export = call(f"{api}/jobs/1/exports", {"format": "gguf", "gguf_type": kind})
        with llama_server(export["path"]) as url:
            tokens = [call(f"{url}/tokenize", {"content": text})["tokens"] for text in TEXTS]
            theirs = answers(url)
        is_alike = tokens == expected and [answer[2] for answer in theirs] == [answer[2] for answer in own]
        stopped, same = sum(answer[1] == "stop" for answer in theirs), sum(map(tuple.__eq__, theirs, own))
        table.append(
            [kind, f"{export['bytes'] / 2**20:.0f}", is_alike, f"{stopped} of {len(own)}", f"{same} of {len(own)}"]
        )
        passes &= is_alike and stopped == len(own) and (kind != "f16" or same == len(own))
    print_table(["GGUF", "MiB", "Same tokens", "Ends its turn", "The playground's answer"], table)
    return passes


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("data", type=Path, help="a JSON array of Alpaca rows")
    arguments.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments.add_argument("--bits", type=int, default=4)
    given = arguments.parse_args()
    os.environ.update(QUIET)
    torch.set_grad_enabled(False)
    rows = json.loads(given.data.read_text())
    with tempfile.TemporaryDirectory() as scratch, serving(given.nibble, Path(scratch)) as (url, _):
        api, valid = f"{url}/api/v1", Path(scratch, "valid.json")
        valid.write_text(json.dumps(rows[-16:]))
        job = {"model": given.model, "data_path": str(given.data.resolve()), "valid_path": str(valid)}
        job |= {"quant_bits": given.bits, "max_train_rows": 64, "epochs": 1, "learning_rate": 1e-3, "num_samples": 0}
        job["mixed_precision"] = "no"
        run = call(f"{api}/jobs", job | {"train_batch_size": 4})
        while run["status"] in ("queued", "running"):
            time.sleep(1)
            run = call(f"{api}/jobs/1")
        before, after = ((run["summary"] or sys.exit(run["error"]))[name]["loss"] for name in ("eval_before", "eval"))
        print(f"The run's validation loss: {before:.4f} → {after:.4f}")
        own = answers(url)
        streamed = "".join(chunk.choices[0].delta.content or "" for chunk in ask(url, QUESTIONS[0], stream=True))
        listed = [model.id for model in OpenAI(base_url=f"{url}/v1", api_key="none").models.list()]
        print(f"OpenAI's client: models {listed}, answer {own[0][0]!r}, streamed {streamed!r}")
        checks = [streamed == own[0][0], check_transformers(api, rows[-16:], after), check_llama_cpp(api, own)]
    sys.exit(not all(checks))


if __name__ == "__main__":
    main()
