"""A failed save leaves the previous results unchanged."""

import errno
import os
import stat

import pytest

from dualft.evaluation import evaluate_model, result
from tests.evaluation.fakes import make_fake_model, make_rows_and_predictions

FILE_NAMES = ["predictions.jsonl", "metrics.json", "report.html"]
PREVIOUS_CONTENTS = dict.fromkeys(FILE_NAMES, "previous")


@pytest.fixture
def evaluation(monkeypatch):
    monkeypatch.setattr(result, "render_evaluation_report", lambda _: "report")
    rows, predicted_rows = make_rows_and_predictions(intent_count=4, row_count=8)
    return evaluate_model(make_fake_model(rows, predicted_rows), rows, tasks=["nlu"])


@pytest.fixture
def output_directory(tmp_path):
    for name, content in PREVIOUS_CONTENTS.items():
        (tmp_path / name).write_text(content)
    return tmp_path


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


@pytest.mark.parametrize("failing_index", range(len(FILE_NAMES)))
def test_save_on_full_disk_keeps_all_previous_files(evaluation, output_directory, monkeypatch, failing_index):
    synced_descriptors = []

    def sync_or_fail(descriptor):
        if len(synced_descriptors) == failing_index:
            raise OSError(errno.ENOSPC, "No space left on device")
        synced_descriptors.append(descriptor)

    monkeypatch.setattr(os, "fsync", sync_or_fail)
    with pytest.raises(OSError, match="No space left") as exception_info:
        evaluation.save(output_directory)
    assert exception_info.value.filename == str(output_directory / FILE_NAMES[failing_index])
    assert read_files(output_directory) == PREVIOUS_CONTENTS


def test_rendering_failure_keeps_all_previous_files(evaluation, output_directory, monkeypatch):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(result, "render_evaluation_report", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        evaluation.save(output_directory)
    assert read_files(output_directory) == PREVIOUS_CONTENTS


def test_save_replaces_the_files_and_keeps_their_permissions(evaluation, output_directory):
    predictions_path = output_directory / "predictions.jsonl"
    predictions_path.chmod(0o600)
    evaluation.save(output_directory)
    contents = read_files(output_directory)
    assert set(contents) == set(FILE_NAMES)
    assert "previous" not in contents.values()
    assert stat.S_IMODE(predictions_path.stat().st_mode) == 0o600
