"""Sends a server under a 1 GiB cap six inputs that exhaust its memory or its stack, and times an ordinary check.

Each input must get a 422 within five seconds, while another user's submission is answered. To see what containment
costs, run this on two builds and compare their ordinary checks.
"""

import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow
import pyarrow.parquet
from programs import HERE, Json, parser, print_table, serving

CAP_KIB, LIMIT_SECONDS, CHECKS = 1 << 20, 5, 100
JOBS, CHECK = "/api/v1/jobs", "/api/v1/jobs/check"
TEMPLATES = {
    "A sum of 8,000 terms": "{{ " + "+".join("1" * 8000) + " }}",
    "A list nested 100,000 times": "{% set n = namespace(list=[]) %}"
    "{% for _ in range(100000) %}{% set n.list = [n.list] %}{% endfor %}",
    "A string doubled 40 times": "{% set n = namespace(text='x') %}"
    "{% for _ in range(40) %}{% set n.text = n.text ~ n.text %}{% endfor %}{{ n.text }}",
}


@dataclass
class Answer:
    status: int | None
    """This is None if the server closed the connection without an answer."""
    seconds: float
    body: Json

    def cause(self) -> str:
        errors = self.body.get("errors", [])
        return "; ".join(f"{error['field']}: {error['message'].split('. ')[0]}" for error in errors)


def post(url: str, token: str, route: str, job: Json) -> Answer:
    started = time.perf_counter()
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=120)) as connection:
        try:
            connection.request("POST", route, json.dumps(job), {"Authorization": f"Bearer {token}"})
            reply = connection.getresponse()
            body = reply.read()
        except (OSError, HTTPException):
            return Answer(None, time.perf_counter() - started, {})
    return Answer(reply.status, time.perf_counter() - started, json.loads(body))


def write_workbook(path: Path) -> None:
    """Writes a row of 2,000 cells that all point at one shared string of 1 MiB."""
    schemas = "http://schemas.openxmlformats.org"
    main, links = f'xmlns="{schemas}/spreadsheetml/2006/main"', f"{schemas}/officeDocument/2006/relationships"

    def relationship(kind: str, target: str) -> str:
        link = f'<Relationship Id="one" Type="{links}/{kind}" Target="{target}"/>'
        return f'<Relationships xmlns="{schemas}/package/2006/relationships">{link}</Relationships>'

    cells = '<c t="s"><v>0</v></c>' * 2000
    parts = {
        "_rels/.rels": relationship("officeDocument", "xl/workbook.xml"),
        "xl/workbook.xml": f'<workbook {main} xmlns:r="{links}">'
        '<sheets><sheet name="Data" sheetId="1" r:id="one"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": relationship("worksheet", "worksheets/sheet1.xml"),
        "xl/sharedStrings.xml": f"<sst {main}><si><t>{'x' * (1 << 20)}</t></si></sst>",
        "xl/worksheets/sheet1.xml": f'<worksheet {main}><sheetData><row r="1">{cells}</row></sheetData></worksheet>',
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        for name, text in parts.items():
            book.writestr(name, text)


def write_list(path: Path, values: pyarrow.Array) -> None:
    """Writes a Parquet file whose one row holds all the values as a list."""
    table = pyarrow.table({"text": pyarrow.ListArray.from_arrays([0, len(values)], values)})
    pyarrow.parquet.write_table(table, path, compression="zstd", store_schema=False, write_statistics=False)


def hostile_inputs(folder: Path) -> dict[str, Json]:
    """Returns the parameters that make an ordinary job hostile, by a description of each input."""
    cells, flags, texts = (folder / name for name in ("cells.xlsx", "flags.parquet", "texts.parquet"))
    write_workbook(cells)
    write_list(flags, pyarrow.repeat(True, 30_000_000))
    write_list(texts, pyarrow.DictionaryArray.from_arrays([0] * 2000, ["x" * 900_000]))
    files = {
        "An xlsx with 2,000 references to 1 MiB": cells,
        "A Parquet list of 30 million booleans": flags,
        "A Parquet list of 2,000 references to 900 KB": texts,
    }
    return {name: {"chat_template": text} for name, text in TEMPLATES.items()} | {
        name: {"data_path": str(path)} for name, path in files.items()
    }


@contextmanager
def team_server(nibble: Path, allowed: list[Path]) -> Iterator[tuple[str, list[str]]]:
    """Starts a server with two users, and gives its address and their tokens."""
    with tempfile.TemporaryDirectory() as folder:

        def manage(*arguments: str) -> str:
            command = [str(nibble), *arguments, "--data-dir", folder]
            return subprocess.run(command, input="benchmark\n", capture_output=True, text=True, check=True).stdout

        tokens = []
        for name in ("first", "second"):
            manage("user", "add", name)
            tokens.append(manage("token", "create", name).strip())
        for path in allowed:
            manage("allow", "folder", str(path))
        with serving(nibble, Path(folder)) as (url, _):
            # Any check waits for the hardware probe, which is not part of what is timed.
            post(url, tokens[0], CHECK, {})
            yield url, tokens


def capped(nibble: Path, flag: str, folder: Path) -> Path:
    """Writes a script that runs the program under `ulimit` with this flag."""
    script = folder / "nibble"
    script.write_text(f'#!/bin/sh\nulimit -{flag} {CAP_KIB} && exec {shlex.quote(str(nibble.resolve()))} "$@"\n')
    script.chmod(0o755)
    return script


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--model", type=Path, default=HERE.parent / "tests/fixtures/llama", help="a model's folder")
    options.add_argument("--data", type=Path, help="chats for the ordinary check, in place of the built-in sample")
    options.add_argument(
        "--ulimit",
        choices=["v", "d", "none"],
        default="v",
        help="cap the address space, the data segment, or nothing, as when this script runs in a cgroup",
    )
    arguments = options.parse_args()
    model = arguments.model.resolve()
    job = {"model": str(model), "data_path": "sample:intro", "device": "cpu", "max_steps": 1}
    passes = []

    def attack(nibble: Path, name: str, changes: Json, allowed: list[Path]) -> list[object]:
        with team_server(nibble, allowed) as (url, tokens), ThreadPoolExecutor() as pool:
            pending = pool.submit(post, url, tokens[0], JOBS, job | changes)
            other, hostile = post(url, tokens[1], JOBS, job), pending.result()
            is_alive = post(url, tokens[0], CHECK, job).status == 200
        passes.append(hostile.status == 422 and hostile.seconds < LIMIT_SECONDS and other.status == 201 and is_alive)
        answers = [f"{answer.status or 'none'} in {answer.seconds:.2f} s" for answer in (hostile, other)]
        return [name, *answers, "yes" if is_alive else "no", hostile.cause()]

    with tempfile.TemporaryDirectory() as scratch:
        # A model in the Hub's cache is a folder of links into its repository's `blobs`.
        allowed = [Path(scratch), model, (model / "tokenizer.json").resolve().parent]
        nibble = arguments.nibble
        if arguments.ulimit != "none":
            nibble = capped(nibble, arguments.ulimit, Path(scratch))
        print_table(
            ["Input", "Its answer", "The other user's", "The next check passes", "Cause"],
            (attack(nibble, name, changes, allowed) for name, changes in hostile_inputs(Path(scratch)).items()),
        )
        if arguments.data:
            job["data_path"] = str(arguments.data.resolve())
            allowed.append(arguments.data.resolve().parent)
        with team_server(arguments.nibble, allowed) as (url, tokens):
            first, *later = (post(url, tokens[0], CHECK, job) for _ in range(CHECKS + 1))
    if any(answer.status != 200 for answer in [first, *later]):
        sys.exit(f"the ordinary check failed: {first.body}")
    times = [answer.seconds * 1e3 for answer in later]
    print_table(
        ["An ordinary check", "ms"],
        [
            ["The first, which parses the tokenizer", f"{first.seconds * 1e3:.1f}"],
            [f"The median of the next {CHECKS}", f"{statistics.median(times):.1f}"],
            ["The slowest of those", f"{max(times):.1f}"],
        ],
    )
    sys.exit(not all(passes))


if __name__ == "__main__":
    main()
