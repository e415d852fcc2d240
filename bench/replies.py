"""Compares Nibble's exact match, ROUGE-L and BLEU with their reference packages', on the same replies.

A job of a running server writes the replies, to GSM8K's rows and to Alpaca's in English and in Chinese.
"""

import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import mean

import sacrebleu
from lm_eval.api.metrics import exact_match_hf_evaluate
from lm_eval.filters.extraction import RegexFilter
from programs import Json, output_of, parser, print_table
from rouge_score.rouge_scorer import RougeScorer

NUMBER = r"-?[0-9]+(?:[.,][0-9]+)*"
SETS = {"gsm8k_valid.jsonl": "13a", "alpaca_en_valid.json": "13a", "alpaca_zh_valid.json": "zh"}


class Characters:
    """rouge-score's own tokenizer drops every Chinese character, so this one makes each a token."""

    def tokenize(self, text: str) -> list[str]:
        return re.findall(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+", text.lower())


def expected_scores(rows: list[Json], tokenizer: str) -> Json:
    references, outputs = [row["reference"] for row in rows], [row["after"]["output"] for row in rows]
    rouge = RougeScorer(["rougeL"], tokenizer=Characters() if tokenizer == "zh" else None)

    def answers(texts: list[str], otherwise: list[str]) -> list[str]:
        found = RegexFilter(NUMBER, group_select=-1, fallback="").apply([[text] for text in texts], [{}] * len(texts))
        return [own or other for (own,), other in zip(found, otherwise, strict=True)]

    predictions = answers(outputs, ["[no answer]"] * len(rows))
    return {
        "exact_match": exact_match_hf_evaluate(predictions, answers(references, references))["exact_match"],
        "rouge_l": mean(rouge.score(*pair)["rougeL"].fmeasure for pair in zip(references, outputs, strict=True)),
        "bleu": sacrebleu.corpus_bleu(outputs, [references], tokenize=tokenizer).score / 100,
    }


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("job", help="the number of a chat model's job on the server that NIBBLE_URL names")
    flags.add_argument("data", type=Path, help=f"a folder with {', '.join(SETS)}")
    flags.add_argument("--rows", type=int, default=100)
    given = flags.parse_args()

    table: list[list[object]] = []
    for name, tokenizer in SETS.items():
        with tempfile.NamedTemporaryFile("r") as file:
            options = ["--metrics", "exact_match,rouge_l,bleu", "--answer-pattern", NUMBER, "--max-rows", given.rows]
            command = ["score", given.job, "--data-path", given.data / name, "--replies", file.name, *options]
            (ours,) = output_of(given.nibble, *command)
            rows = [json.loads(line) for line in file]
        for metric, value in expected_scores(rows, tokenizer).items():
            table.append([name, len(rows), metric, f"{ours[metric]:.8f}", f"{value:.8f}"])
    print_table(["Data", "Rows", "Metric", "Nibble", "Reference"], table)
    if any(row[-1] != row[-2] for row in table):
        sys.exit("Some of the metrics differ.")


if __name__ == "__main__":
    main()
