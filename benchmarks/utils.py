"""Utilities that several benchmarks share."""

import argparse
import json
import subprocess
import sys


def create_argument_parser(description, prog=None):
    """Create a parser whose help keeps the line breaks of `description`."""
    return argparse.ArgumentParser(prog, description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def format_table(header, rows):
    """Format `header` and `rows`, which are lists of strings, as a Markdown table."""
    separator = ["---"] * len(header)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, separator, *rows])


def print_table(header, rows):
    print(format_table(header, rows), flush=True)


def get_best_targets(beams):
    """Return the target of each beam's first candidate."""
    return [beam[0].target for beam in beams]


def run_dualft(*arguments):
    """Run a `dualft` command in a subprocess, and return its standard output."""
    command = [sys.executable, "-m", "dualft", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_rows(path, rows):
    """Write `Row` objects to `path` as JSON lines, creating its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row.to_dict()) + "\n" for row in rows), encoding="utf-8")
