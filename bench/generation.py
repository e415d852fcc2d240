"""Times generation at 4 bits on the CPU, through Nibble's /v1 and in llama.cpp on Q4_0, in turn.

Build llama.cpp for this processor (GGML_NATIVE=ON), since a packaged build uses no wide vectors. The models must be in
the Hub's cache. Each rate is of the generated tokens of all streams, without the time that their prompts take.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from programs import OFFLINE, Json, call, output_of, parser, print_table, serving

NEW_TOKENS = 128
STREAMS = [1, 16]
PLACES = "forest harbour desert library island castle glacier market farm cave train city valley garden ship tower"
PROMPTS = [f"Write a story of at least a thousand words that takes place in a {place}." for place in PLACES.split()]
JOBS: dict[str, Json] = {
    "nf4": {"quant_bits": 4},
    "qat": {"quant_bits": 4, "quant_method": "qat", "tune_first": False, "generate_rows": False, "qat_tokens": 1000},
}


def train(address: str, model: str, method: str) -> int:
    """Trains for one step, which gives an NF4 base its adapter, and returns the job's number."""
    job = {"model": model, "data_path": "sample:intro", "max_steps": 1, "valid_ratio": 0, "num_samples": 0}
    run = call(f"{address}/api/v1/jobs", job | JOBS[method] | {"device": "cpu"})
    while run["status"] in ("queued", "running"):
        time.sleep(0.5)
        run = call(f"{address}/api/v1/jobs/{run['id']}")
    if run["status"] != "succeeded":
        sys.exit(f"The job ended as {run['status']}: {run['error']}")
    return int(run["id"])


def ask_all(address: str, job: int, streams: int, tokens: int) -> tuple[float, list[Json]]:
    """Returns the seconds that concurrent greedy requests take, and their answers."""

    def ask(prompt: str) -> Json:
        request = {"messages": [{"role": "user", "content": prompt}], "temperature": 0, "max_tokens": tokens}
        return call(f"{address}/v1/chat/completions", request | {"model": f"job-{job}"})

    with ThreadPoolExecutor(streams) as pool:
        started = time.perf_counter()
        answers = list(pool.map(ask, PROMPTS[:streams]))
        return time.perf_counter() - started, answers


def time_nibble(address: str, job: int, streams: int) -> tuple[float, list[Json]]:
    """The first token comes from the prompt's own pass, so requests for one token give the prompts' time."""
    for_prompts, _ = ask_all(address, job, streams, 1)
    seconds, answers = ask_all(address, job, streams, 1 + NEW_TOKENS)
    return sum(answer["usage"]["completion_tokens"] - 1 for answer in answers) / (seconds - for_prompts), answers


def time_llama_cpp(programs: Path, file: Path, streams: int, prompt_tokens: int) -> float:
    sizes = ["-npp", prompt_tokens, "-ntg", NEW_TOKENS, "-npl", streams, "-c", 256 * streams]
    threads = len(os.sched_getaffinity(0))
    lines = output_of(programs / "llama-batched-bench", "-m", file, "-t", threads, *sizes, "--output-format", "jsonl")
    return float(lines[-1]["speed_tg"])


def compare(nibble: Path, programs: Path, size: str, method: str, rounds: int) -> list[list[object]]:
    with tempfile.TemporaryDirectory() as scratch, serving(nibble, Path(scratch)) as (address, _):
        job = train(address, f"HuggingFaceTB/SmolLM2-{size}-Instruct", method)
        run, export, file = Path(scratch, "runs", str(job)), Path(scratch, "export"), Path(scratch, "q4_0.gguf")
        output_of(nibble, "export", run, "--format", "gguf", "--gguf-type", "f16", "--output", export)
        quantize: list[Path | str] = [programs / "llama-quantize", next(export.glob("*.gguf")), file, "Q4_0"]
        subprocess.run(quantize, check=True, capture_output=True)
        ask_all(address, job, 1, 2)
        rows: list[list[object]] = []
        first_replies = set()
        for streams in STREAMS:
            rates = []
            for _ in range(rounds):
                ours, answers = time_nibble(address, job, streams)
                first_replies.add(answers[0]["choices"][0]["message"]["content"])
                rates.append((ours, time_llama_cpp(programs, file, streams, answers[0]["usage"]["prompt_tokens"])))
            ratios = [ours / theirs for ours, theirs in rates]
            medians = (f"{median(side):.1f}" for side in zip(*rates, strict=True))
            rows.append([size, streams, *medians, f"{median(ratios):.2f}", " ".join(map("{:.2f}".format, ratios))])
        if len(first_replies) != 1:
            sys.exit("A greedy reply changed with the requests beside it.")
        return rows


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("llama_cpp", type=Path, help="the folder with llama-batched-bench and llama-quantize")
    flags.add_argument("--sizes", nargs="+", default=["135M", "1.7B"], help="of SmolLM2")
    flags.add_argument("--method", choices=JOBS, default="nf4")
    flags.add_argument("--rounds", type=int, default=3)
    given = flags.parse_args()
    os.environ.update(OFFLINE)
    print_table(
        ["SmolLM2", "Streams", "Nibble, tokens/s", "llama.cpp", "Ratio", "Each round"],
        (
            row
            for size in given.sizes
            for row in compare(given.nibble, given.llama_cpp, size, given.method, given.rounds)
        ),
    )


if __name__ == "__main__":
    main()
