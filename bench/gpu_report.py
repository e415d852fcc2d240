"""Runs every check that needs a real GPU within ten minutes, and writes one report in Markdown."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from programs import HERE, OFFLINE, output_of, parser

# A section that is cut short gets a few seconds to end, and the whole report must still take less than 600.
SECONDS_IN_ALL = 570


@dataclass
class Section:
    title: str
    command: list[object]
    seconds: int
    is_markdown: bool = True
    reason_to_skip: str = ""
    variables: dict[str, str] = field(default_factory=dict)


def sections(nibble: Path, models: Path, sizes: list[str], gpus: int) -> list[Section]:
    """New device code gets a section here, or a case in `nibble doctor`."""
    smaller, larger = models / sizes[0], models / sizes[-1]

    def script(name: str, *arguments: object) -> list[object]:
        return [sys.executable, HERE / name, "--nibble", nibble, *arguments]

    def sanitizer(tool: str, *options: str) -> Section:
        program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
        common = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        return Section(
            f"The kernels under compute-sanitizer's {tool}",
            [program, *common, *options, nibble.with_name("nibble-trainer"), "kernels"],
            seconds=60,
            is_markdown=False,
            reason_to_skip="" if program else "compute-sanitizer is not installed",
            # With the caching allocator, an access past a tensor's end would land in memory that counts as valid.
            variables={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        )

    return [
        Section("Doctor", [nibble, "doctor"], seconds=150, is_markdown=False),
        sanitizer("memcheck"),
        # Most of libtorch's kernels have mangled names, and Nibble's do not.
        sanitizer("racecheck", "--kernel-name-exclude", "kns=_Z"),
        Section("Writing the models", [sys.executable, HERE / "random_model.py", models, *sizes], seconds=90),
        Section("Speed at the default settings", script("gpu.py", "--model", larger), seconds=210),
        Section("One step by kernel", script("gpu_profile.py", larger), seconds=60),
        Section("The memory estimate", script("gpu_estimate.py", *dict.fromkeys([smaller, larger])), seconds=150),
        Section(
            "Two GPUs",
            script("gpu_ddp.py", smaller),
            seconds=60,
            reason_to_skip="" if gpus > 1 else "this machine has one GPU",
        ),
    ]


def run(section: Section, seconds: float) -> tuple[str, str]:
    """Returns the verdict, and all that the section's command printed."""
    if section.reason_to_skip:
        return f"Skipped: {section.reason_to_skip}", ""
    if seconds <= 0:
        return "FAILED: no time was left", ""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        environment = os.environ | OFFLINE | section.variables | {"PYTHONUNBUFFERED": "1"}
        command = list(map(str, section.command))
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment, start_new_session=True)
        try:
            status = process.wait(seconds)
            verdict = "Passed" if status == 0 else f"FAILED: exit status {status}"
        except subprocess.TimeoutExpired:
            verdict = f"FAILED: it was stopped after {seconds:.0f} s"
        finally:
            end_process_group(process)
        output.seek(0)
        return verdict, output.read().strip()


def end_process_group(process: subprocess.Popen[bytes]) -> None:
    """Interrupts it first, so that a server can end its trainers."""
    for signal_number in (signal.SIGINT, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal_number)
            process.wait(5)


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--output", type=Path, default=Path("gpu-report.md"))
    flags.add_argument("--small", action="store_true", help="use a tiny model, to try the report on the simulated GPU")
    given = flags.parse_args()
    deadline = time.monotonic() + SECONDS_IN_ALL
    hardware = output_of(given.nibble.with_name("nibble-trainer"), "hardware")[0]
    if not hardware["gpus"]:
        sys.exit(f"libtorch finds no GPU. Run `{given.nibble} doctor` to see why.")

    verdicts = ["| Check | Result | Seconds |", "|---|---|---|"]
    details = [f"## Hardware\n\n```json\n{json.dumps(hardware, indent=2)}\n```"]
    with tempfile.TemporaryDirectory() as models:
        sizes = ["tiny"] if given.small else ["135M", "1.7B"]
        for section in sections(given.nibble.resolve(), Path(models), sizes, len(hardware["gpus"])):
            started = time.monotonic()
            verdict, output = run(section, min(section.seconds, deadline - started))
            verdicts.append(f"| {section.title} | {verdict} | {time.monotonic() - started:.0f} |")
            print(f"{section.title}: {verdict}", file=sys.stderr)
            if output:
                details.append(f"## {section.title}\n\n" + (output if section.is_markdown else f"```\n{output}\n```"))
            # The report is whole after each section, in case the machine is lost.
            title = f"# Nibble on {hardware['gpus'][0]['name']}"
            given.output.write_text("\n\n".join([title, "\n".join(verdicts), *details]) + "\n")
    print(given.output)
    sys.exit(any("FAILED" in line for line in verdicts))


if __name__ == "__main__":
    main()
