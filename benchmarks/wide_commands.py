"""Measure each command, or its Python function, on synthetic logs of unusual shapes. Each fit is one epoch of `tally`.

    python benchmarks/wide_commands.py [--python] [--shapes "1 million" "200,000 items"] [--until evaluate]

A command's time includes its imports, and its peak memory covers all its processes. With --python, the functions share
one warm process.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from measure import call_in_subprocess, create_parser, format_table, measure_command
from synthetic_logs import SHAPES, write_log

import raykt

ONE_EPOCH = {"epochs": 1}
MIN_SAMPLED_SECONDS = 2  # memory is sampled once per second, so a shorter command has no reliable peak
# Each command's input paths and options. A command depends only on the outputs of earlier ones.
COMMANDS: dict[str, tuple[list[str], dict[str, Any]]] = {
    "inspect": (["log.csv"], {}),
    "train": (["log.csv"], {"out": "model", "settings": ONE_EPOCH}),
    "predict": (["model", "log.csv"], {"out": "p.csv"}),
    "evaluate": (["model", "log.csv"], {}),
    "mastery": (["model", "log.csv"], {"out": "states.csv"}),
    "sweep": (["log.csv"], {"out": "run", "space": "tally", "trials": 2, "settings": ONE_EPOCH}),
    "status": (["run"], {}),
    "export": (["run"], {"out": "best"}),
    "report": (["run"], {"out": "report.html"}),
    "confirm": (["run"], {"top": 1}),
}


def measure_cost(command: str, directory: Path, use_python: bool) -> str:
    input_names, options = COMMANDS[command]
    paths = [directory / name for name in input_names]
    options = {key: directory / value if key == "out" else value for key, value in options.items()}
    if use_python:
        start_time = time.perf_counter()
        getattr(raykt, command)(*paths, **options)
        return f"{time.perf_counter() - start_time:.1f} s"
    flags = [f"--set={key}={value}" for key, value in options.pop("settings", {}).items()]
    flags += [f"--{key}={value}" for key, value in options.items()]
    seconds, megabytes = measure_command(command, *paths, *flags)
    if seconds > MIN_SAMPLED_SECONDS:
        return f"{seconds:.0f} s, {megabytes / 1000:.1f} GB"
    return f"{seconds:.1f} s"


def measure_shape(shape: str, commands: list[str], use_python: bool) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as directory:
        call_in_subprocess(write_log, Path(directory, "log.csv"), **SHAPES[shape])
        costs = {command: measure_cost(command, Path(directory), use_python) for command in commands}
    print(shape, costs, file=sys.stderr)
    return costs


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES)
    parser.add_argument("--until", default="confirm", choices=COMMANDS, help="the last command to measure")
    parser.add_argument("--python", action="store_true", help="call the Python functions instead")
    arguments = parser.parse_args()
    commands = list(COMMANDS)[: list(COMMANDS).index(arguments.until) + 1]
    if arguments.python:
        measure_shape("10,000", commands[:5], use_python=True)  # warm-up, so that imports are not timed
    columns = [measure_shape(shape, commands, arguments.python) for shape in arguments.shapes]
    rows = [[f"`{command}`", *(costs[command] for costs in columns)] for command in commands]
    print(format_table(["", *arguments.shapes], rows))


if __name__ == "__main__":
    main()
