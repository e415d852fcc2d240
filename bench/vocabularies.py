"""Exports a model with each kind of tokenizer to GGUF, and compares llama.cpp's tokens with the tokenizer's own.

Each tokenizer has a family's pre-tokenizer and a vocabulary that is trained here on Nibble's manual. `llama-tokenize`
must be on the PATH.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from programs import HERE, output_of, parser, print_table
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils import logging

FIXTURES = HERE.parent / "tests/fixtures"
PATTERNS: dict[str, list[str]] = json.loads((FIXTURES / "pre-tokenizers.json").read_text())
VOCAB, END = 3000, "<|end|>"
TEXT = "\n".join(path.read_text() for path in sorted(HERE.parent.glob("README*.md")))
TEXT += "I'LL say it's camelCaseWord 1234567 a/b//\n\n  c\tこんにちは カタカナ 🙂"
# Under `tekken` and `gpt-4o`, llama.cpp's build 9222 splits a word at each combining mark, and the tokenizers do not.
MARKS, SPLIT_AT_MARKS = " हिन्दी", ["tekken", "gpt-4o"]


def byte_level(patterns: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, pre_tokenizers.ByteLevel(False, use_regex=False)])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([TEXT + MARKS], trainer)
    return tokenizer


def sentencepiece(prepends_space: bool) -> Tokenizer:
    """Gemma 3 and 4 only replace spaces, and Mixtral also puts one before the text."""
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    pieces = [END, *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=VOCAB, special_tokens=pieces, limit_alphabet=300, show_progress=False)
    tokenizer.train_from_iterator(TEXT.splitlines(), trainer)
    # SentencePiece may join any two tokens that make a third, and the published files list each such pair.
    vocabulary = tokenizer.get_vocab()
    cuts = [(token[:at], token[at:]) for token in sorted(vocabulary, key=vocabulary.get) for at in range(1, len(token))]
    merges = [pair for pair in cuts if all(part in vocabulary for part in pair) and "".join(pair) not in pieces]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    tokenizer.add_special_tokens([END])
    if prepends_space:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    return tokenizer


def compare(nibble: Path, tokenizer: Tokenizer, sample: str, folder: Path) -> list[object]:
    model, run, data, text = (folder / name for name in ["model", "run", "data.jsonl", "text.txt"])
    config = AutoConfig.from_pretrained(FIXTURES / "llama", vocab_size=VOCAB, eos_token_id=0)
    AutoModelForCausalLM.from_config(config).save_pretrained(model)
    tokenizer.save(str(model / "tokenizer.json"))
    data.write_text(json.dumps({"text": TEXT[:200]}) + "\n")
    text.write_text(sample)
    job = ["--task", "llm-pretrain", "--model", model, "--data-path", data, "--max-steps", 1, "--num-samples", 0]
    output_of(nibble, "train", *job, "--output-dir", run)
    output_of(nibble, "export", run, "--format", "gguf", "--gguf-type", "f16", "--output", folder / "model.gguf")
    command = ["llama-tokenize", "-m", str(folder / "model.gguf"), "-f", str(text), "--ids", "--no-escape"]
    found = json.loads(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])
    expected = tokenizer.encode(sample).ids
    return [len(expected), "yes" if found == expected else "no"]


def main() -> None:
    arguments = parser(__doc__).parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    kinds = {name: byte_level(patterns) for name, patterns in PATTERNS.items()}
    kinds |= {"Gemma's SentencePiece": sentencepiece(False), "Mixtral's SentencePiece": sentencepiece(True)}
    rows = []
    for name, tokenizer in kinds.items():
        with tempfile.TemporaryDirectory() as folder:
            sample = TEXT if name in SPLIT_AT_MARKS else TEXT + MARKS
            rows.append([name, *compare(arguments.nibble, tokenizer, sample, Path(folder))])
    print_table(["Tokenizer", "Tokens", "llama.cpp's are the same"], rows)
    sys.exit(any(row[-1] != "yes" for row in rows))


if __name__ == "__main__":
    main()
