"""The progress report of a run."""

import io
import re
import sys
from types import SimpleNamespace

import pytest

from dualft import DualTrainer, DualTrainingArguments
from dualft.training.progress import Phase, RunProgressCallback, estimate_remaining_seconds
from tests.testing_utils import make_toy_rows


class Terminal(io.StringIO):
    def isatty(self):
        return True


def simulate_run(first_step=0):
    """Report two phases of 100 steps, which take one and three seconds a step."""
    clock = SimpleNamespace(seconds=0)
    callback = RunProgressCallback(lambda: clock.seconds)
    with callback.track_run([Phase("First", "tagger", 10), Phase("Second", "network", 30)]):
        for heading, step_seconds in (("First", 1), ("Second", 3)):
            if heading == "First" and first_step:
                continue
            callback.begin_phase(heading)
            callback.on_train_begin(None, SimpleNamespace(global_step=first_step, max_steps=100), None)
            for step in range(first_step + 1, 101):
                clock.seconds += step_seconds
                callback.on_step_end(None, SimpleNamespace(global_step=step, max_steps=100), None)


def test_estimate_uses_the_speed_of_the_phase_then_its_kind_then_the_run():
    phases = [
        Phase("finished", "tagger", 10, completed_cost=10, seconds=20),
        Phase("current", "network", 20, completed_cost=10, seconds=60),
        Phase("same kind", "tagger", 3),
        Phase("new kind", "inference", 5),
    ]
    assert estimate_remaining_seconds(phases, 1) == pytest.approx(10 * 6 + 3 * 2 + 5 * 4)
    assert estimate_remaining_seconds(phases[2:], 0) is None


def test_log_file_gets_plain_lines_with_one_percentage_for_all_phases(capsys):
    simulate_run()
    output = capsys.readouterr()
    assert output.out == ""
    assert "\r" not in output.err
    assert re.findall(r"(\d+)%", output.err) == [str(percentage) for percentage in range(10, 101, 10)]
    assert "[2/2] Second\n" in output.err
    assert "50% of the run, 03:22 elapsed, about 03:18 left" in output.err


def test_resumed_run_estimates_only_the_remaining_steps(capsys):
    simulate_run(first_step=60)
    assert "50% of the run, 01:00 elapsed, about 01:00 left" in capsys.readouterr().err


def test_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    simulate_run()
    assert re.search(r"\r100%\|.*\| 06:40 in all", sys.stderr.getvalue())


@pytest.mark.parametrize("disable_tqdm", [False, True])
def test_self_training_prints_a_heading_for_each_phase(get_base_model, encoder_dir, tmp_path, capsys, disable_tqdm):
    args = DualTrainingArguments(
        output_dir=str(tmp_path), max_steps=1, tagger=encoder_dir, save_strategy="no", disable_tqdm=disable_tqdm
    )
    DualTrainer(get_base_model(), args, train_dataset=make_toy_rows(12), unlabeled=["Fly me to Bern."]).train()
    headings = re.findall(r"^\[(\d)/7\] Round (\d)", capsys.readouterr().err, re.MULTILINE)
    expected = list(zip("1234567", "1111222", strict=True))
    assert headings == ([] if disable_tqdm else expected)
