"""Inference commands in other processes. Each test checks several properties, since every process imports torch."""

import json
import os
import subprocess
import sys

import pytest

from dualft.cli.prediction_commands import READ_CHUNK_BYTES
from tests.distributed_utils import launch_distributed
from tests.testing_utils import make_toy_rows, write_rows

pytestmark = pytest.mark.slow

# Runs `dualft evaluate ARGUMENTS` with its table sent to standard error, and then `dualft parse` on the same model.
EVALUATE_THEN_PARSE_SCRIPT = """
import contextlib, sys, unittest.mock
from dualft.cli.main import main

# accelerate cannot create a second process group, so the first command must leave its group in place.
with contextlib.redirect_stdout(sys.stderr), unittest.mock.patch("accelerate.PartialState.destroy_process_group"):
    assert main(["evaluate", *sys.argv[1:]]) == 0
sys.exit(main(["parse", sys.argv[1]]))
"""


def test_two_processes_evaluate_and_parse_like_one(checkpoint_dir, nlu, run_command, tmp_path):
    data_path = write_rows(tmp_path / "rows.jsonl", make_toy_rows(31, seed=9))
    evaluate_arguments = [checkpoint_dir, "--data", data_path, "--split=all"]
    assert run_command("evaluate", *evaluate_arguments, "--output_dir", tmp_path / "single").status == 0

    texts = [row["text"] for row in make_toy_rows(50, seed=5)]
    # An invalid, blank line after each copy of the texts makes the input span several reads.
    lines = [*texts, " " * READ_CHUNK_BYTES] * 2
    script_path = tmp_path / "commands.py"
    script_path.write_text(EVALUATE_THEN_PARSE_SCRIPT)
    process = launch_distributed(
        script_path, *evaluate_arguments, "--output_dir", tmp_path / "distributed", stdin="\n".join(lines), check=False
    )

    assert process.stderr.count("The report is") == 1, process.stderr
    expected_metrics = json.loads((tmp_path / "single" / "metrics.json").read_text())
    metrics = json.loads((tmp_path / "distributed" / "metrics.json").read_text())
    for name in ("frame_accuracy", "slot_f1", "bleu", "chrf"):
        assert metrics[name] == pytest.approx(expected_metrics[name])

    records = [json.loads(line) for line in process.stdout.splitlines()]
    expected_frames = [prediction["frame"] for prediction in nlu(texts)]
    assert [record.get("frame") for record in records] == [*expected_frames, None] * 2, process.stderr
    assert [record["line"] for record in records if "error" in record] == [51, 102]
    assert process.stderr.count("error: line 51") == 1


def test_parse_started_by_a_rank_runs_alone_and_responds_line_by_line(checkpoint_dir):
    rank_environment = {
        "WORLD_SIZE": "2",
        "RANK": "0",
        "LOCAL_RANK": "0",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "0",
    }
    parse_command = [sys.executable, "-m", "dualft", "parse", checkpoint_dir]
    rank_script = f"import subprocess; subprocess.run({parse_command}, timeout=200, check=True)"
    expected_frames = {"Fly to Oslo.": "[flight; to: Oslo;]", "Make it dark.": "[lights; state: off;]"}
    with subprocess.Popen(
        [sys.executable, "-c", rank_script],
        env=os.environ | rank_environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        for text, expected_frame in expected_frames.items():
            print(text, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["frame"] == expected_frame
    assert process.returncode == 0
