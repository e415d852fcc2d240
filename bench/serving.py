"""Trains on chats with tool calls, and then uses the result through OpenAI's client and through lm-eval."""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from openai import OpenAI
from programs import OFFLINE, Json, call, output_of, parser, print_table, serving

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NUMBER = {"type": "number"}
TOOL: Any = {
    "type": "function",
    "function": {
        "name": "calculate_area",
        "description": "Calculate the area of a rectangle",
        "parameters": {
            "type": "object",
            "properties": {"length": NUMBER, "width": NUMBER},
            "required": ["length", "width"],
        },
    },
}
QUESTION = "Can you calculate the area of a rectangle with a length of 12 and a width of 7?"
CAPITALS = (
    "France:Paris Japan:Tokyo Peru:Lima Kenya:Nairobi Norway:Oslo Egypt:Cairo Canada:Ottawa Chile:Santiago "
    "Ghana:Accra Nepal:Kathmandu Cuba:Havana Poland:Warsaw Fiji:Suva Mali:Bamako Laos:Vientiane Oman:Muscat"
)


def converse(client: OpenAI, is_streamed: bool) -> list[object]:
    """Asks the question, runs the tool that the model calls, and returns the call and the answer."""
    messages: list[Any] = [{"role": "user", "content": QUESTION}]

    def reply() -> Any:
        request: Json = {"model": "job-1", "messages": messages, "tools": [TOOL], "temperature": 0}
        if not is_streamed:
            return client.chat.completions.create(**request).choices[0].message
        with client.chat.completions.stream(**request) as stream:
            return stream.get_final_completion().choices[0].message

    calling = reply()
    if not calling.tool_calls or calling.content:
        sys.exit(f"The model's reply is not a call alone: {calling}")
    (own,) = calling.tool_calls
    arguments = json.loads(own.function.arguments)
    result = json.dumps({"area": arguments["length"] * arguments["width"]})
    messages += [calling, {"role": "tool", "tool_call_id": own.id, "content": result}]
    return [is_streamed, f"{own.function.name}({own.function.arguments})", result, reply().content]


def write_task(folder: Path) -> None:
    """Writes a multiple-choice task of capitals and sums."""
    chance = random.Random(0)
    pairs = [pair.split(":") for pair in CAPITALS.split()]
    cities = [city for _, city in pairs]
    questions = [(f"The capital of {country} is", city, cities) for country, city in pairs]
    sums = [(chance.randrange(30), chance.randrange(30)) for _ in range(24)]
    questions += [(f"{a} plus {b} makes", str(a + b), list(map(str, range(60)))) for a, b in sums]
    with (folder / "rows.jsonl").open("w") as file:
        for text, answer, pool in questions:
            choices = sorted([answer, *chance.sample([own for own in pool if own != answer], 3)])
            print(json.dumps({"text": text, "choices": choices, "label": choices.index(answer)}), file=file)
    task = {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "rows.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}],
    }
    (folder / "quiz.yaml").write_text(json.dumps(task))


def lm_eval(folder: Path, backend: str, arguments: str) -> tuple[float, list[float]]:
    """Returns the accuracy, and the log-likelihood of each choice."""
    command = [sys.executable, "-m", "lm_eval", "--model", backend, "--model_args", arguments, "--tasks", "quiz"]
    command += ["--include_path", str(folder), "--output_path", str(folder / backend), "--log_samples"]
    done = subprocess.run([*command, "--device", "cpu", "--batch_size", "8"], env=os.environ | OFFLINE, check=False)
    if done.returncode != 0:
        sys.exit(f"lm-eval failed on its {backend} back end.")
    lines = next((folder / backend).rglob("samples_*.jsonl")).read_text().splitlines()
    samples = sorted(map(json.loads, lines), key=lambda sample: sample["doc_id"])
    likelihoods = [float(value) for sample in samples for value, _ in sample["filtered_resps"]]
    return sum(sample["acc"] for sample in samples) / len(samples), likelihoods


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("data", type=Path, help="a folder with sharegpt_toolcall_en_train.json and its _valid.json")
    given = flags.parse_args()

    with tempfile.TemporaryDirectory() as scratch, serving(given.nibble, folder := Path(scratch)) as (address, _):

        def train(*options: object) -> Json:
            return output_of(given.nibble, "submit", "--server", address, "--wait", "--json", *options)[0]["summary"]

        rows = [given.data / f"sharegpt_toolcall_en_{split}.json" for split in ("train", "valid")]
        summary = train(
            *("--model", MODEL, "--quant-bits", 4, "--data-path", rows[0], "--valid-path", rows[1], "--epochs", 2),
            *("--max-length", 512, "--train-batch-size", 2, "--learning-rate", 1e-3, "--num-samples", 0),
            *("--eval-metrics", "tool_call_accuracy", "--max-new-tokens", 96, "--eval-step", 1000),
        )
        print("Tool-call accuracy:", *(summary[own]["tool_call_accuracy"] for own in ("eval_before", "eval")))
        client = OpenAI(base_url=f"{address}/v1", api_key="none")
        print_table(["Streamed", "Call", "Result", "Answer"], (converse(client, own) for own in (False, True)))

        # Both back ends compute in float32 on the same weights, so they differ only by rounding.
        train("--model", MODEL, "--data-path", "sample:intro", "--mixed-precision", "no", "--num-samples", 0)
        adapter = call(f"{address}/api/v1/jobs/2/exports", {"format": "adapter"})["path"]
        write_task(folder)
        served = f"model=job-2,base_url={address}/v1/completions,tokenizer={MODEL},tokenizer_backend=huggingface"
        ours, own_values = lm_eval(folder, "local-completions", served)
        theirs, other_values = lm_eval(folder, "hf", f"pretrained={MODEL},peft={adapter},dtype=float32")
        gap = max(abs(own - other) for own, other in zip(own_values, other_values, strict=True))
        header = ["Choices", "Accuracy through /v1", "Through transformers", "Largest gap in log-likelihood"]
        print_table(header, [[len(own_values), ours, theirs, f"{gap:.1e}"]])
        if ours != theirs or gap > 1e-3:
            sys.exit("The two back ends disagree.")


if __name__ == "__main__":
    main()
