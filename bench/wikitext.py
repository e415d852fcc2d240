"""Compares `qat` on GPT-2 with llama.cpp's own quantizer, by perplexity at each GGUF type.

Both sides start from one LoRA run in float, and calibrate on the text that it was trained on. The script needs
`llama-imatrix`, `llama-quantize` and `llama-perplexity` on PATH.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from programs import Json, output_of, parser, print_table

CONTEXT = 512


def llama(program: str, *arguments: object) -> str:
    """Runs one of llama.cpp's programs, and returns all that it printed."""
    done = subprocess.run([program, *map(str, arguments)], check=False, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{program} failed:\n{done.stderr[-4000:]}")
    return done.stdout + done.stderr


def train_and_export(nibble: Path, job: Json, run: Path) -> Path:
    """Trains a job into the folder `run`, and returns its GGUF file."""
    job_file, gguf = run.with_suffix(".json"), run.with_suffix(".gguf")
    job_file.write_text(json.dumps(job))
    output_of(nibble, "train", job_file, "--output-dir", run, is_offline=False)
    output_of(nibble, "export", run, "--format", "gguf", "--output", gguf)
    return gguf


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("train", type=Path, help="a plain text file")
    arguments.add_argument("test", type=Path, help="the plain text file that is scored")
    arguments.add_argument("--characters", type=int, help="train on only this much of the text")
    arguments.add_argument("--chunks", type=int, default=-1, help=f"score only this many chunks of {CONTEXT} tokens")
    arguments.add_argument("--types", nargs="+", default=["q2_k", "q3_k_m", "q4_k_m"])
    given = arguments.parse_args()
    options = ("-c", CONTEXT, "-t", len(os.sched_getaffinity(0)))

    def measure(gguf: Path) -> list[object]:
        report = llama("llama-perplexity", "-m", gguf, "-f", given.test, "--chunks", given.chunks, *options)
        return [f"{gguf.stat().st_size / 1e6:.1f}", re.findall(r"Final estimate: PPL = ([\d.]+)", report)[0]]

    with tempfile.TemporaryDirectory() as scratch:
        text, importance, tuned = (Path(scratch, name) for name in ("train.txt", "imatrix.gguf", "float"))
        text.write_text(given.train.read_text()[: given.characters])
        job = {"task": "llm-pretrain", "model": "openai-community/gpt2", "data_path": str(text), "max_length": CONTEXT}
        job |= {"epochs": 1, "train_batch_size": 2, "learning_rate": 1e-3, "valid_ratio": 0, "num_samples": 0}
        in_float = train_and_export(given.nibble, job, tuned)
        llama("llama-imatrix", "-m", in_float, "-f", text, "-o", importance, "--no-ppl", *options)

        def rows() -> Iterator[list[object]]:
            yield ["f16", *measure(in_float), "", ""]
            for kind in given.types:
                theirs = Path(scratch, f"peer-{kind}.gguf")
                llama("llama-quantize", "--imatrix", importance, in_float, theirs, kind)
                qat = {"quant_method": "qat", "quant_bits": int(kind[1]), "quant_gguf_type": kind}
                qat |= {"init_from": str(tuned), "tune_first": False}
                ours = train_and_export(given.nibble, job | qat, Path(scratch, kind))
                yield [kind, *measure(theirs), *measure(ours)]

        print_table(["Type", "llama.cpp: MB", "Perplexity", "qat: MB", "Perplexity"], rows())


if __name__ == "__main__":
    main()
