"""Checks the MLflow tracker against a real tracking server on loopback, through the official client.

A tiny job is stopped and resumed, and every parameter and every step must arrive once. The server asks for a password,
and the job runs as an ordinary user. It needs `pip install "mlflow[auth]"`.
"""

import json
import math
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from programs import HERE, OFFLINE, Json, output_of, parser, print_table

STEPS = 1000
STOP_AFTER = 300
EXPERIMENT = "求和 #1"
# The server would otherwise report its use, fetch a catalogue of models, and start workers for background jobs.
ISOLATED = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "no_proxy": "127.0.0.1",
}
STEP_METRICS = {
    "loss": "train/loss",
    "lr": "train/learning_rate",
    "grad_norm": "train/grad_norm",
    "epoch": "train/epoch",
    "tokens_per_second": "train/tokens_per_second",
}

History = dict[str, list[tuple[int, float]]]


def wait_until(is_ready: Callable[[], bool], process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + 300
    while not is_ready():
        if process.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"{process.args!r} ended early or hangs:\n{log.read_text()[-4000:]}")
        time.sleep(0.02)


@contextmanager
def running(command: list[object], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a program in its log's folder, and ends it and its children afterwards."""
    with (
        log.open("w") as output,
        subprocess.Popen(
            list(map(str, command)), cwd=log.parent, stdout=output, stderr=output, start_new_session=True
        ) as process,
    ):
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def tracking_server(folder: Path) -> Iterator[None]:
    """Starts a server, and points this process's environment at it as an ordinary user."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    url, admin_password, password = f"http://127.0.0.1:{port}", secrets.token_hex(), secrets.token_hex()
    os.environ.update(MLFLOW_FLASK_SERVER_SECRET_KEY=secrets.token_hex(), MLFLOW_AUTH_ADMIN_PASSWORD=admin_password)
    command: list[object] = [sys.executable, "-m", "mlflow", "server", "--app-name", "basic-auth", "--workers", 1]
    command += ["--host", "127.0.0.1", "--port", port, "--backend-store-uri", "sqlite:///mlflow.db"]
    log = folder / "server.log"
    with running(command, log) as server:
        wait_until(lambda: f"running on {url}" in log.read_text(), server, log)
        from mlflow.server.auth.client import AuthServiceClient

        os.environ.update(MLFLOW_TRACKING_USERNAME="admin", MLFLOW_TRACKING_PASSWORD=admin_password)
        AuthServiceClient(url).create_user("member", password)
        os.environ.update(MLFLOW_TRACKING_URI=url, MLFLOW_TRACKING_USERNAME="member", MLFLOW_TRACKING_PASSWORD=password)
        yield


def write_job(folder: Path) -> Path:
    rows = (json.dumps({"prompt": f"{n}+{n}?", "response": str(2 * n)}) + "\n" for n in range(40))
    (folder / "sums.jsonl").write_text("".join(rows))
    job = {
        "model": str(HERE.resolve().parent / "tests/fixtures/llama"),
        "data_path": str(folder / "sums.jsonl"),
        "device": "cpu",
        "train_batch_size": 4,
        "max_steps": STEPS,
        "valid_ratio": 0.1,
        "eval_step": 100,
        "save_step": 250,
        "num_samples": 0,
        "name": "sums",
        "use_mlflow": True,
        "project_name": EXPERIMENT,
    }
    (folder / "sums.json").write_text(json.dumps(job))
    return folder / "sums.json"


def events_of(run: Path) -> list[Json]:
    path = run / "events.jsonl"
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def history_of(run: Path) -> History:
    history: History = defaultdict(list)
    for event in events_of(run):
        if event["event"] == "step":
            for field, name in STEP_METRICS.items():
                if event.get(field) is not None:
                    history[name].append((event["step"], event[field]))
        elif event["event"] == "eval":
            for name, value in event["metrics"].items():
                history[f"eval/{name}"].append((event["step"], value))
    return history


def is_same(text: str, value: object) -> bool:
    """Whether MLflow's text of a parameter stands for its value in `job.json`."""
    if isinstance(value, float):
        return math.isclose(float(text), value, rel_tol=1e-6)
    if value is None or isinstance(value, str):
        return text == (value or "")
    return bool(json.loads(text) == value)


def compare(run: Path, first_job: Json, status: str) -> list[list[Any]]:
    """Returns, for each check, what was expected and what the official client reads."""
    from mlflow import MlflowClient

    client = MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name(EXPERIMENT).experiment_id])
    info, data = runs[0].info, runs[0].data
    expected = history_of(run)
    arrived = {
        name: sorted((point.step, point.value) for point in client.get_metric_history(info.run_id, name))
        for name in data.metrics
    }
    job = json.loads((run / "job.json").read_text())
    changed = {f"nibble.resumed.{name}": str(job[name]) for name in first_job if job[name] != first_job[name]}
    warnings = [event["message"] for event in events_of(run) if event["event"] == "warning"]
    return [
        ["Runs", ["sums"], [found.info.run_name for found in runs]],
        ["Status", status, info.status],
        ["Parameters", len(first_job), sum(is_same(text, first_job[name]) for name, text in data.params.items())],
        ["Changed parameters", changed, {name: text for name, text in data.tags.items() if ".resumed." in name}],
        ["Steps", len(expected["train/loss"]), len(arrived.get("train/loss", []))],
        ["Values", sum(map(len, expected.values())), sum(map(len, arrived.values()))],
        ["Metrics equal to the events", len(expected), sum(arrived.get(name) == expected[name] for name in expected)],
        ["Tracker warnings", [], [warning["text"] for warning in warnings if warning["key"] == "tracker-failed"]],
    ]


def main() -> None:
    nibble = parser(__doc__).parse_args().nibble.resolve()
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        del os.environ[name]
    # The official client is imported later, because it reads these variables as it loads.
    os.environ.update(OFFLINE | ISOLATED)
    with tempfile.TemporaryDirectory() as scratch, tracking_server(Path(scratch)):
        run, log = Path(scratch, "run"), Path(scratch, "nibble.log")
        train = [nibble, "train", write_job(Path(scratch)), "--output-dir", run]
        with running(train, log) as process:
            wait_until(lambda: len(history_of(run)["train/loss"]) >= STOP_AFTER, process, log)
            (run / "stop").touch()
            process.wait()
        first_job = json.loads((run / "job.json").read_text())
        del first_job["format_version"]
        rows = [["Stopped", *row] for row in compare(run, first_job, "KILLED")]

        output_of(*train, "--update", "save_total_limit=3")
        rows += [["Resumed", *row] for row in compare(run, first_job, "FINISHED")]
        steps = [step for step, _ in history_of(run)["train/loss"]]
        rows.append(["Resumed", "The events have each step once", True, steps == list(range(1, STEPS + 1))])
    print_table(["Run", "Check", "Expected", "Found"], rows)
    sys.exit(any(expected != found for _, _, expected, found in rows))


if __name__ == "__main__":
    main()
