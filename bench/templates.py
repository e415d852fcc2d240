"""Holds Nibble to transformers on a folder of real chat templates, such as TRL's `chat_templates`.

For each template, a tiny model is trained on plain, multi-turn, reasoning and tool chats. The tokens that Nibble shows
for each chat must be those that transformers renders from the saved template. Every part of a chat must be among them,
or be named in a warning. The targets must hold each reply, and nothing that a user or a tool wrote.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from jinja2 import TemplateError
from programs import Json, parser
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from transformers.utils import logging

START, END = "<|start_of_text|>", "<|end_of_text|>"
# A template does not say which of its tags are special tokens. These are the spellings that model makers use.
SPECIAL = re.compile(r"<[|｜][^<>\s'\"{}]+>|<[a-z_]+\|>|<(?:start|end)_of_\w+>|</?(?:s|assistant)>|\[/?[A-Z_]{4,}\]")
# These words in a warning excuse the absence of a part of each kind.
EXCUSES = {
    "Thought": "leaves out the re",
    "Aside": "beside a tool call",
}
LIMIT = ["--max-length", "16384"]


def user(number: int) -> Json:
    return {"role": "user", "content": f'Question{number} says "café" <b>\nand 你好.'}


def reply(number: int, **more: Any) -> Json:
    return {"role": "assistant", "content": f"Answer{number}.", **more}


def call(*numbers: int, has_ids: bool = True, **more: Any) -> Json:
    def one(number: int) -> Json:
        arguments = {"city": f"Argument{number} Köln", "days": 3, "metric": True, "tags": ["a", 1.5], "at": {"x": 1}}
        own = {"id": f"call_{number:024}"} if has_ids else {}
        return {"type": "function", "function": {"name": "forecast", "arguments": arguments}, **own}

    return {"role": "assistant", "content": None, "tool_calls": [one(number) for number in numbers], **more}


def result(number: int, has_id: bool = True) -> Json:
    own = {"tool_call_id": f"call_{number:024}"} if has_id else {}
    return {"role": "tool", "content": f'{{"sky": "Result{number}"}}', **own}


def chats() -> dict[str, Json]:
    kinds = {"city": "string", "days": "integer", "metric": "boolean"}
    properties = {name: {"type": kind, "description": f"The {name}."} for name, kind in kinds.items()}
    schema = {"type": "object", "properties": properties, "required": ["city"]}
    function = {"name": "forecast", "description": "Description1 of 天气.", "parameters": schema}
    tools = [{"type": "function", "function": function}]
    system = {"role": "system", "content": "System1."}
    thinking = [user(1), reply(1, reasoning_content="Thought1."), user(2), reply(2, reasoning_content="Thought2.")]
    without_tools = {
        "plain": [user(1), reply(1)],
        "multi-turn": [system, user(1), reply(1), user(2), reply(2), user(3), reply(3), user(4), reply(4)],
        "reasoning": thinking[:2],
        "think tags": [user(1), {"role": "assistant", "content": "<think>\nThought1.\n</think>\n\nAnswer1."}],
        "multi-turn reasoning": [*thinking, user(3), reply(3, reasoning_content="Thought3.")],
    }
    with_tools = {
        "call": [user(1), call(1)],
        "call and result": [system, user(1), call(1), result(1), reply(1)],
        "no ids": [user(1), call(1, has_ids=False, content=""), result(1, has_id=False), reply(1)],
        "agent": [user(1), call(1), result(1), call(2), result(2), reply(1), user(2), call(3), result(3), reply(2)],
        "parallel calls": [user(1), call(1, 2), result(1), result(2), reply(1)],
        "text and call": [user(1), call(1, content="Aside1."), result(1), reply(1)],
        "reasoning and call": [user(1), call(1, reasoning_content="Thought1."), result(1), reply(1)],
    }
    plain = {name: {"messages": turns} for name, turns in without_tools.items()}
    return plain | {name: {"messages": turns, "tools": tools} for name, turns in with_tools.items()}


def write_model(folder: Path, template: str) -> None:
    """The tokenizer makes one token of each byte, and of each of the template's tags."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({entry: at for at, entry in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tags = sorted({*SPECIAL.findall(template), "<|eot|>"})
    tokenizer.add_special_tokens([START, END, *tags])
    is_stop = re.compile(r"end|END|eot|eom|return|<\|call|<turn|user|observation|/assistant|/s>").search
    stops = [tokenizer.token_to_id(tag) for tag in [END, *tags] if is_stop(tag) and not re.search("tool|call▁", tag)]
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = LlamaConfig(**shape, vocab_size=512, max_position_embeddings=16384, eos_token_id=stops)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": START, "eos_token": END}))
    (folder / "chat_template.jinja").write_text(template)


def judge(chat: Json, pieces: list[Json], warnings: str, saved: Any, own: Any) -> str:
    """Returns `same`, `warned` if a warning names what was left out, or else the fault."""

    def render(tokenizer: Any, turns: list[Json], **options: bool) -> Any:
        return tokenizer.apply_chat_template(turns, tools=chat.get("tools"), return_dict=False, **options)

    turns = chat["messages"]
    text = "".join(piece["text"] for piece in pieces)
    trained = "".join(piece["text"] for piece in pieces if piece["use"] == "trained")
    expected = render(saved, turns, tokenize=False)
    if text != expected or sum(piece["tokens"] for piece in pieces) != len(render(saved, turns)):
        return f"Nibble trains {text!r}, and transformers renders {expected!r}"
    verdict = "same"
    for kind, number in re.findall(r"([A-Z][a-z]+)(\d)", json.dumps(chat, ensure_ascii=False)):
        part = kind + number
        if part not in text:
            if kind not in EXCUSES or EXCUSES[kind] not in warnings:
                return f"{part} is left out in silence"
            verdict = "warned"
        elif kind == "Aside" and "read but not trained" in warnings:
            verdict = "warned"
        elif (part in trained) != (kind in ("Answer", "Thought", "Argument", "Aside")):
            return f"the mask is wrong on {part}: {trained!r}"
    prompt = render(saved, turns[:-1], tokenize=False, add_generation_prompt=True)
    if not text.startswith(prompt):
        return "warned" if "is not the prompt" in warnings else f"the reply does not follow the prompt {prompt!r}"
    if len(turns) == 2 and "tools" not in chat:
        before = render(own, turns[:1], tokenize=False, add_generation_prompt=True)
        if "Question1" in before and before != prompt:
            return f"the prompt was {before!r}, and is now {prompt!r}"
    return verdict


def try_template(nibble: Path, template: Path, folder: Path, shows: bool) -> dict[str, str]:
    model, run, data = folder / "model", folder / "run", folder / "data.jsonl"
    write_model(model, template.read_text())
    rows = chats()

    def command(*words: object) -> subprocess.CompletedProcess[str]:
        words = (nibble, *words, "--task", "llm-sft", "--model", model, *LIMIT)
        return subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)

    data.write_text("".join(json.dumps(row) + "\n" for row in rows.values()))
    options = ["--max-steps", 1, "--train-batch-size", 1, "--valid-ratio", 0, "--num-samples", 0]
    done = command("train", "--data-path", data, "--output-dir", run, *options)
    if done.returncode != 0:
        return dict.fromkeys(rows, f"training failed: {done.stderr[-400:]}")
    saved, own = AutoTokenizer.from_pretrained(run / "model"), AutoTokenizer.from_pretrained(model)
    verdicts = {}
    for name, row in rows.items():
        data.write_text(json.dumps(row) + "\n")
        done = command("data", "inspect", data)
        if done.returncode != 0:
            is_explained = "chat template" in done.stderr
            verdicts[name] = "skipped" if is_explained else done.stderr
            print(f"{template.stem}, {name}: {done.stderr.strip()}", file=sys.stderr)
            continue
        preview = json.loads(done.stdout)
        pieces, warnings = preview["tokens"]["examples"][0], " ".join(preview["warnings"])
        try:
            verdicts[name] = judge(row, pieces, warnings, saved, own)
        except (TemplateError, TypeError) as error:
            verdicts[name] = f"transformers failed: {error!r}"
        if shows:
            print(template.stem, name, [piece["text"] for piece in pieces if piece["use"] == "trained"])
    return verdicts


def main() -> None:
    options = parser(__doc__)
    options.add_argument("folder", type=Path, help="a folder of .jinja files")
    options.add_argument("--only", default="", help="a regular expression for the names of the templates to try")
    options.add_argument("--show", action="store_true", help="print each chat's targets")
    arguments = options.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.manual_seed(0)
    templates = sorted(path for path in arguments.folder.glob("*.jinja") if "_training" not in path.stem)
    templates = [path for path in templates if re.search(arguments.only, path.stem)]
    counts: dict[str, Counter[str]] = {name: Counter() for name in chats()}
    for template in templates:
        with tempfile.TemporaryDirectory() as folder:
            verdicts = try_template(arguments.nibble, template, Path(folder), arguments.show)
        for name, verdict in verdicts.items():
            is_fault = verdict not in ("same", "warned", "skipped")
            counts[name]["fault" if is_fault else verdict] += 1
            if is_fault:
                print(f"FAULT {template.stem}, {name}: {verdict}", flush=True)
    print(
        f"{len(templates)} templates\n\n| Chat | Whole | With a warning | Row refused | Faults |\n|---|---|---|---|---|"
    )
    for name, count in counts.items():
        print(f"| {name} | {count['same']} | {count['warned']} | {count['skipped']} | {count['fault']} |")
    sys.exit(1 if not templates or any(count["fault"] for count in counts.values()) else 0)


if __name__ == "__main__":
    main()
