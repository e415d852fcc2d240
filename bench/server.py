"""Times the pages of a server that holds 10,000 jobs, one of 100,000 steps, and 200 open streams of that one.

One job is really trained; the others are copies of its row. This script plays the long job's trainer, so that no
training competes for the cores.
"""

import fcntl
import json
import math
import multiprocessing
import re
import selectors
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from programs import Json, parser, print_table, serving

JOBS, WAITING, STEPS, STREAMS, USERS, REQUESTS = 10_000, 1_000, 100_000, 200, 5, 500
FIRST_JOB = {
    "task": "image-classification",
    "model": "lenet5",
    "data_path": "sample:shapes",
    "device": "cpu",
    "max_steps": 4,
    "tags": "benchmark",
}
PAGES = {
    "List": "/jobs",
    "List, a search that finds nothing": "/jobs?q=absent",
    "List of the API": "/api/v1/jobs",
    "The long job": f"/jobs/{JOBS}",
    "Its charts": f"/jobs/{JOBS}/chart",
    "A waiting job": f"/jobs/{JOBS - 1}",
    "A finished job": "/jobs/1",
}


class Server:
    def __init__(self, url: str, pid: int, token: str) -> None:
        self.pid, self.token = pid, token
        self.address = ("127.0.0.1", urlsplit(url).port or 0)
        self.connection = HTTPConnection(*self.address)

    def ask(self, path: str, body: Json | None = None) -> bytes:
        headers = {"Authorization": f"Bearer {self.token}", "Accept-Encoding": "identity" if body else "gzip"}
        self.connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
        reply = self.connection.getresponse()
        if reply.status >= 300:
            sys.exit(f"{path} gave {reply.status}")
        return reply.read()

    def milliseconds(self, path: str) -> float:
        started = time.perf_counter()
        self.ask(path)
        return (time.perf_counter() - started) * 1e3

    def peak_mib(self) -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def fill(nibble: Path, folder: Path) -> str:
    """Makes the accounts and the jobs, and gives a token."""

    def manage(*arguments: str) -> str:
        command = [str(nibble), *arguments, "--data-dir", str(folder)]
        return subprocess.run(command, input="benchmark\n", capture_output=True, text=True, check=True).stdout

    for user in range(USERS):
        manage("user", "add", f"user{user}")
    token = manage("token", "create", "user0").strip()
    with serving(nibble, folder) as (url, pid):
        server = Server(url, pid, token)
        server.ask("/api/v1/jobs", FIRST_JOB)
        server.ask("/api/v1/jobs/1/events")
    with closing(sqlite3.connect(folder / "nibble.db")) as database, database:
        copied = "params, warnings, device, words, tags, disk_bytes, spare_bytes"
        database.executemany(
            f"""INSERT INTO jobs (status, position, owner_id, state, summary, {copied})
                SELECT :status, :id, 1 + :id % {USERS}, iif(:ended, state, '{{}}'), iif(:ended, summary, NULL), {copied}
                FROM jobs WHERE id = 1""",
            (
                {"id": job, "status": "succeeded" if ended else "queued", "ended": ended}
                for job, ended in ((job, job < JOBS - WAITING) for job in range(2, JOBS + 1))
            ),
        )
        database.execute("UPDATE jobs SET status = 'running' WHERE id = ?", [JOBS])
    return token


def play_trainer(folder: Path) -> None:
    """Writes the long job's steps so far, and then five more each second."""
    events = [json.loads(line) for line in (folder / "runs/1/events.jsonl").read_text().splitlines()]
    plan, step = (next(event for event in events if event["event"] == kind) for kind in ("plan", "step"))
    run = folder / f"runs/{JOBS}"
    run.mkdir()
    lock, file = (run / "lock").open("w"), (run / "events.jsonl").open("w", buffering=1)
    fcntl.flock(lock, fcntl.LOCK_EX)

    def append(event: Json) -> None:
        file.write(json.dumps(event | {"time": time.time()}, separators=(",", ":")) + "\n")

    def take_steps(numbers: range, pause: float) -> None:
        for number in numbers:
            append(step | {"step": number, "loss": 1 / number**0.1})
            if pause:
                time.sleep(pause)

    def go_on() -> None:
        with lock:
            take_steps(range(STEPS + 1, 2 * STEPS), 0.2)

    append(plan | {"steps": 2 * STEPS})
    take_steps(range(1, STEPS + 1), 0)
    threading.Thread(target=go_on, daemon=True).start()


class Follower:
    """Reads every stream, in a process of its own so that it delays no timed request."""

    def __init__(self, server: Server) -> None:
        context = multiprocessing.get_context("fork")
        self.is_live = context.Event()
        self.process = context.Process(target=self.read, args=[server], daemon=True)
        self.process.start()

    def read(self, server: Server) -> None:
        request = f"GET /api/v1/jobs/{JOBS}/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.token}"
        selector, behind = selectors.DefaultSelector(), set()
        for _ in range(STREAMS):
            stream = socket.create_connection(server.address)
            stream.sendall(f"{request}\r\n\r\n".encode())
            selector.register(stream, selectors.EVENT_READ, stream)
            behind.add(stream)
        while True:
            for key, _ in selector.select():
                if not (chunk := key.data.recv(1 << 20)):
                    return
                if any(int(step) > STEPS for step in re.findall(rb'"step":(\d+)', chunk[-600:])):
                    behind.discard(key.data)
                if not behind:
                    self.is_live.set()


def percentile(values: list[float], rank: int) -> float:
    return sorted(values)[math.ceil(len(values) * rank / 100) - 1]


def main() -> None:
    nibble = parser(__doc__).parse_args().nibble
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        token = fill(nibble, folder)
        play_trainer(folder)
        replayed = (folder / f"runs/{JOBS}/events.jsonl").stat().st_size
        started = time.perf_counter()
        with serving(nibble, folder) as (url, pid):
            server = Server(url, pid, token)
            server.ask("/jobs")
            first_answer = (time.perf_counter() - started) * 1e3
            first_chart = server.milliseconds(PAGES["Its charts"])
            follower = Follower(server)
            started, meanwhile = time.perf_counter(), []
            while follower.process.is_alive() and not follower.is_live.wait(0.05):
                meanwhile += [server.milliseconds(PAGES[name]) for name in ("List", "The long job")]
            replay_seconds = time.perf_counter() - started
            times = {name: [server.milliseconds(path) for _ in range(REQUESTS)] for name, path in PAGES.items()}
            if not follower.process.is_alive():
                sys.exit("a stream was closed")
            peak = server.peak_mib()
    rows = times | {"List and long job, during the replay": meanwhile}
    print_table(
        ["Page", "Median, ms", "p99, ms"],
        ([name, f"{percentile(each, 50):.1f}", f"{percentile(each, 99):.1f}"] for name, each in rows.items()),
    )
    print(f"\n{STREAMS} replays of {replayed / 1e6:.0f} MB took {replay_seconds:.0f} s.")
    print(f"The long job's first chart took {first_chart:.0f} ms.")
    figures = [
        ("The slowest page's p99, ms", max(percentile(each, 99) for each in times.values()), 50),
        ("The server's peak, MiB", peak, 100),
        ("From launch to the list, ms", first_answer, 500),
    ]
    print_table(["", "Measured", "Limit"], ([name, round(figure), limit] for name, figure, limit in figures))
    sys.exit(any(figure > limit for _, figure, limit in figures))


if __name__ == "__main__":
    main()
