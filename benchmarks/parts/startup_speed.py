"""Time `rejoinder suggest` from start to finish, beside the import of torch and, optionally, another version."""

import argparse
import shlex
import statistics
import subprocess
import sys
from functools import partial

from .timing import measure_seconds

_TURN = "user: My order still hasn't arrived."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint")
    parser.add_argument("bank")
    parser.add_argument("--baseline", help="another version's whole `suggest` command, without --turn")
    parser.add_argument("--repeats", type=int, default=5)


def run(args: argparse.Namespace) -> None:
    suggest_command = [sys.executable, "-m", "rejoinder", "suggest", args.checkpoint, args.bank, "--turn", _TURN]
    commands = {"`rejoinder suggest`": suggest_command, "`import torch` alone": [sys.executable, "-c", "import torch"]}
    if args.baseline:
        commands["The baseline"] = [*shlex.split(args.baseline), "--turn", _TURN]
    run_command = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    # The commands alternate. The first round fills the caches of files and bytecode.
    rounds = [[measure_seconds(run_command, command) for command in commands.values()] for _ in range(1 + args.repeats)]
    print(f"| From start to finish, {args.repeats} times | Median seconds | Minimum |\n|---|---|---|")
    for name, seconds in zip(commands, zip(*rounds[1:], strict=True), strict=True):
        print(f"| {name} | {statistics.median(seconds):.2f} | {min(seconds):.2f} |")
