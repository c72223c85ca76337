"""The accuracy and loading benchmarks, on tiny inputs."""

import re

import pytest

from benchmarks import audit, cooperative, loading
from dualft import load_data
from tests.testing_utils import make_toy_rows, write_rows


def test_load_corrupted_rows_changes_exactly_the_flagged_rows(tmp_path):
    # The toy rows include slots without a span, and spans that end before a word's punctuation.
    data_path = write_rows(tmp_path / "train.jsonl", make_toy_rows(400))
    original_frames = {row.text: row.frame for row in load_data(data_path).rows}
    corrupted_rows, is_wrong = audit.load_corrupted_rows(data_path, max_rows=300, seed=0)
    assert sum(is_wrong) == 30
    assert [row.frame != original_frames[row.text] for row in corrupted_rows] == is_wrong


def test_compute_repetition_rate_counts_trigrams_of_text_and_context():
    assert cooperative.compute_repetition_rate([""], ["a b c, A b c"]) == 25
    assert cooperative.compute_repetition_rate(["b c a"], ["a b c, A b c"]) == 50


@pytest.mark.slow
def test_loading_benchmark_measures_each_format_and_size(capsys):
    loading.main(["--rows", "30", "60", "--formats", "luis"])
    measurements = re.findall(r"^(\w+) +(\d+)(?: +-?[\d.]+){5}$", capsys.readouterr().out, re.MULTILINE)
    assert measurements == [("luis", "30"), ("luis", "60")]
