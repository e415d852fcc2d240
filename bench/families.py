"""Trains a small model of each decoder family, and loads the results in transformers, PEFT and llama.cpp.

The adapter, the merged model and a fully tuned one must have their runs' losses, and the bitsandbytes and
compressed-tensors exports the losses that Nibble measured for them. The GGUF file in F16 must give the tokens that
transformers gives under greedy decoding. `llama-server` must be on the PATH.
"""

import json
import math
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import torch
from bitsandbytes.functional import dequantize_4bit
from bitsandbytes.nn import Linear4bit
from peft import PeftModel
from programs import HERE, Json, output_of, parser, print_table
from transformers import AutoModelForCausalLM
from transformers.utils import logging

FIXTURES = HERE.parent / "tests/fixtures"
# Each family has its fixture, and the changes to the configuration that make it one that llama.cpp follows.
USUAL_YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 32.0, "original_max_position_embeddings": 64}
FAMILIES: dict[str, Json] = {
    "llama3": {},
    "qwen3": {},
    "qwen2-yarn": {"rope_parameters": USUAL_YARN},
    "phi3-longrope": {},
    "gemma3": {"query_pre_attn_scalar": 16},
    "glm4": {},
    "smollm3": {},
    "ministral3": {},
    "qwen3-moe": {},
    "qwen3-5": {},
    "qwen3-5-moe": {},
    "gemma4": {},
    "gemma4-moe": {},
    "gpt-oss": {"swiglu_limit": 7.0, "rope_parameters": USUAL_YARN},
    "glm4-moe": {},
    "mixtral": {},
    "deepseek-v3": {},
    "deepseek-v3-plain": {},
}
# Each export has the run that it is made from, and its flags.
EXPORTS = {"merged": ["run"], "bnb": ["nf4"], "compressed-tensors": ["run", "--bits", "8"]}
# The other fixtures have rows that no group size divides, or experts that transformers loads only in float.
COMPRESSED = {"qwen3-moe", "qwen3-5-moe", "gemma4", "glm4-moe", "mixtral", "deepseek-v3", "deepseek-v3-plain"}
TEXT = "the quick brown fox jumps over the lazy dog, " * 2
PROMPT, NEW_TOKENS = 40, 24


def llama_cpp_tokens(file: Path, prompt: list[int], banned: list[int]) -> list[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "-m", str(file), "--host", "127.0.0.1", "--port", str(port), "-c", "256", "-np", "1"]
    options = {"n_predict": NEW_TOKENS, "temperature": 0, "logit_bias": [[token, False] for token in banned]}
    body = json.dumps({"prompt": prompt, "return_tokens": True, **options}).encode()
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            while server.poll() is None:
                try:
                    urlopen(f"http://127.0.0.1:{port}/health")
                except OSError:
                    time.sleep(0.2)
                    continue
                return list(json.load(urlopen(Request(f"http://127.0.0.1:{port}/completion", body)))["tokens"])
        finally:
            server.terminate()
            server.wait()
        log.seek(0)
        sys.exit(f"llama.cpp did not load {file.name}:\n{log.read()[-2000:]}")


def dequantized(module: Any) -> torch.nn.Linear:
    """On a CPU with AVX-512, bitsandbytes misreads rows that are shorter than a block, so it is given one long row."""
    state = module.weight.quant_state
    state.shape, state.dtype = torch.Size([1, module.out_features * module.in_features]), torch.float32
    linear = torch.nn.Linear(module.in_features, module.out_features, bias=False)
    linear.weight.data = dequantize_4bit(module.weight.data, state).view_as(linear.weight)
    linear.bias = module.bias
    return linear


def try_family(nibble: Path, name: str, folder: Path) -> list[object]:
    model, run, data = folder / "model", folder / "run", folder / "data.jsonl"
    shutil.copytree(FIXTURES / "llama", model)
    shutil.copytree(FIXTURES / name, model, dirs_exist_ok=True)
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | FAMILIES[name]))
    data.write_text(json.dumps({"text": TEXT}) + "\n")
    job = ["--model", model, "--data-path", data, "--valid-path", data, "--epochs", 3, "--learning-rate", 3e-3]
    job += ["--mixed-precision", "no"]
    [summary] = output_of(nibble, "train", *job, "--num-samples", 0, "--output-dir", run)
    [full] = output_of(nibble, "train", *job, "--num-samples", 0, "--tuner", "full", "--output-dir", folder / "full")
    output_of(nibble, "train", *job, "--num-samples", 0, "--quant-bits", 4, "--output-dir", folder / "nf4")
    expected = {run / "model": summary["eval"]["loss"], folder / "full/model": full["eval"]["loss"]}
    for export, (source, *flags) in EXPORTS.items():
        if export == "compressed-tensors" and name not in COMPRESSED:
            continue
        [exported] = output_of(
            nibble, "export", folder / source, "--format", export, *flags, "--output", folder / export
        )
        expected[folder / export] = summary["eval"]["loss"] if export == "merged" else exported["check"]["loss"]
    output_of(nibble, "export", run, "--format", "gguf", "--gguf-type", "f16", "--output", folder / f"{name}.gguf")

    def load(path: Path) -> Any:
        loaded, report = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32, output_loading_info=True)
        if report["missing_keys"]:
            raise ValueError(f"{min(report['missing_keys'])} is missing")
        for key, module in list(loaded.named_modules()):
            if isinstance(module, Linear4bit):
                loaded.set_submodule(key, dequantized(module))
        for parameter in loaded.parameters():
            parameter.data = parameter.data.float() if parameter.is_floating_point() else parameter.data
        return loaded

    vocabulary = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"]
    ids = [vocabulary[piece] for piece in [*TEXT.replace(" ", "Ġ"), "<|im_end|>"]]
    row = torch.tensor([ids])
    adapted = PeftModel.from_pretrained(load(model), run / "model")

    def difference(path: Path) -> float:
        try:
            loaded = adapted if path == run / "model" else load(path)
            return abs(float(loaded(row, labels=row).loss) - float(expected[path]))
        except (ValueError, RuntimeError, KeyError, AttributeError) as error:
            print(f"{name}, {path.name}: {str(error)[:300]}", file=sys.stderr)
            return math.inf

    differences = [difference(path) for path in expected]
    # llama.cpp refuses to return bytes that are not UTF-8, so only ASCII is generated.
    banned = [token for piece, token in vocabulary.items() if len(piece) > 1 or not (piece.isascii() or piece == "Ġ")]
    greedy = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "use_cache": False, "suppress_tokens": banned}
    written = adapted.generate(row[:, :PROMPT], **greedy)[0, PROMPT:].tolist()
    is_same = written == llama_cpp_tokens(folder / f"{name}.gguf", ids[:PROMPT], banned)
    passes = is_same and max(differences[:2]) < 1e-4 and max(differences) < 0.02
    shown = [f"{one:.5f}" for one in differences] + [""] * (2 + len(EXPORTS) - len(differences))
    return [name, *shown, "yes" if is_same else "no", "yes" if passes else "no"]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("names", nargs="*", default=list(FAMILIES), help="the fixtures to try")
    arguments = options.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    rows = []
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            rows.append(try_family(arguments.nibble, name, Path(folder)))
    print_table(["Fixture", "Δ PEFT", "Δ full", *(f"Δ {export}" for export in EXPORTS), "Same tokens", "Passes"], rows)
    sys.exit(any(row[-1] != "yes" for row in rows))


if __name__ == "__main__":
    main()
