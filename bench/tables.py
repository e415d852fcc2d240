"""Holds the tabular models, at their defaults, to scikit-learn's HistGradientBoosting at its own.

The validation file is given as the test part, so that early stopping never sees the rows that are scored.
"""

import shutil
import tempfile
from pathlib import Path
from statistics import mean

import pandas
from programs import Json, parser, print_table, run_nibble
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import accuracy_score, root_mean_squared_error

TABLES = [
    ("adult", "income", "accuracy"),
    ("penguins", "species", "accuracy"),
    ("penguins", "species,sex", "accuracy"),
    ("winequality_red", "quality", "accuracy"),
    ("winequality_red", "quality", "rmse"),
    ("california_housing", "median_house_value", "rmse"),
    ("energy_efficiency", "Y1,Y2", "rmse"),
]
MODELS: list[Json] = [{"model": "gbdt"}, {"model": "mlp"}, {"model": "mlp", "quant_method": "slb", "quant_bits": 2}]


def in_sklearn(files: list[Path], targets: list[str], metric: str) -> float:
    parts = [pandas.read_csv(file, sep=None, engine="python", na_values="?") for file in files]
    table = pandas.concat(parts, keys=["train", "test"])
    features = table.drop(columns=[*targets, "id"], errors="ignore")
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    model, score = (
        (HistGradientBoostingClassifier, accuracy_score)
        if metric == "accuracy"
        else (HistGradientBoostingRegressor, root_mean_squared_error)
    )
    fitted = {name: model().fit(features.loc["train"], table.loc["train"][name]) for name in targets}
    return float(
        mean(score(table.loc["test"][name], own.predict(features.loc["test"])) for name, own in fitted.items())
    )


def measure(nibble: Path, folder: Path, name: str, targets: str, metric: str) -> list[object]:
    with tempfile.TemporaryDirectory() as parts:
        files = [Path(parts, "train.csv"), Path(parts, "test.csv")]
        for part, file in zip(("train", "valid"), files, strict=True):
            shutil.copy(folder / f"{name}_{part}.csv", file)
        trainer = "classification" if metric == "accuracy" else "regression"
        job = {"task": "tabular", "data_path": parts, "target_columns": targets, "trainer": trainer}
        own = [run_nibble(nibble, job | model).summary["eval"][metric] for model in MODELS]
        figures = [in_sklearn(files, targets.split(","), metric), *own]
    return [name, targets, metric, *(f"{figure:.4g}" for figure in figures)]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("folder", type=Path, help="it holds NAME_train.csv and NAME_valid.csv for each of TABLES")
    given = arguments.parse_args()
    header = ["Table", "Targets", "Metric", "scikit-learn", "gbdt", "mlp", "mlp, 2 bits"]
    print_table(header, (measure(given.nibble, given.folder, *table) for table in TABLES))


if __name__ == "__main__":
    main()
