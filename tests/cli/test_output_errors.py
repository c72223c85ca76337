"""Failures to write standard output."""

import os
import resource
import subprocess
import sys

import pytest


def forbid_file_growth():
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


@pytest.mark.parametrize("row_count", [1, 3000], ids=["within the buffer", "beyond the buffer"])
def test_failed_write_gives_one_message(tmp_path, row_count):
    data_path = tmp_path / "rows.jsonl"
    data_path.write_text("".join(f'{{"text": "hello {index}", "intent": "greet"}}\n' for index in range(row_count)))
    with (tmp_path / "output.jsonl").open("w") as output_file:
        process = subprocess.run(
            [sys.executable, "-B", "-m", "dualft", "convert", data_path],
            stdout=output_file,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": ""},
            preexec_fn=forbid_file_growth,
            text=True,
            check=False,
        )
    assert process.returncode == 2
    assert process.stderr.splitlines() == ["dualft convert: error: [Errno 27] File too large"]
