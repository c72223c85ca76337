"""Confidence of a public checkpoint, which has no count models."""

import json
import shutil
from functools import partial
from pathlib import Path
from statistics import mean

import pytest
from transformers import pipeline

from dualft import Frame, load_data, load_model
from dualft.checkpoint.public_export import build_public_files
from dualft.errors import CheckpointError, DataError
from dualft.workflows.tune import tune_checkpoint
from tests.gru_utils import train_gru_model
from tests.testing_utils import make_toy_rows, train_causal_model

LABEL_ACCURACY = 2 / 3


def build_noisy_rows(row_count, seed):
    """Return toy rows of which every third is mislabeled, so a perfect parser's accuracy is `LABEL_ACCURACY`."""
    rows = make_toy_rows(row_count, seed)
    for row in rows[::3]:
        row["intent"] = "alarm" if row["intent"] == "flight" else "flight"
    # An extra period makes each text new to the model.
    return [row | {"text": row["text"] + "."} for row in rows]


VALIDATION_ROWS = build_noisy_rows(60, seed=1)
TEST_ROWS = load_data(build_noisy_rows(60, seed=2)).rows


def tune_on_noisy_rows(directory):
    return tune_checkpoint(Path(directory), load_data(VALIDATION_ROWS), split="all", max_rows=60, device="cpu")


def export_public_checkpoint(directory, output_directory):
    directory = Path(directory)
    files = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*") if path.is_file()}
    for name, content in build_public_files(directory, files).items():
        path = output_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.read_bytes())
    return str(output_directory)


def predict_test_rows(directory):
    return pipeline("dual-nlu", model=str(directory))([row.text for row in TEST_ROWS])


@pytest.fixture(scope="module")
def get_tuned_checkpoint(get_checkpoint, build_once):
    def build_checkpoint(family, directory):
        if family == "lora":
            train_causal_model(
                get_checkpoint("causal"), directory, make_toy_rows(400), max_steps=1, learning_rate=0, lora=True
            )
        elif family == "nlu-only":
            train_gru_model(directory, make_toy_rows(200), tasks=["nlu"], num_train_epochs=10)
        else:
            shutil.copytree(get_checkpoint(family), directory, dirs_exist_ok=True)
        tune_on_noisy_rows(directory)

    return lambda family: build_once(f"noisy-tuned-{family}", partial(build_checkpoint, family))


@pytest.fixture
def public_directory(get_tuned_checkpoint, tmp_path):
    return export_public_checkpoint(get_tuned_checkpoint("causal"), tmp_path / "public")


@pytest.mark.slow
@pytest.mark.parametrize("family", ["causal", "tagged", "lora", "nlu-only", "tagger", "thesis"])
def test_public_confidence_matches_the_accuracy_on_new_rows(get_tuned_checkpoint, tmp_path, family):
    directory = export_public_checkpoint(get_tuned_checkpoint(family), tmp_path)
    model = load_model(directory)
    assert not model.marginals
    assert (model.nlg is None) == (family == "nlu-only")

    predictions = predict_test_rows(directory)
    pairs = zip(predictions, TEST_ROWS, strict=True)
    accuracy = mean(Frame.parse(prediction["frame"]).matches(row.frame) for prediction, row in pairs)
    assert accuracy <= LABEL_ACCURACY
    assert mean(prediction["confidence"] for prediction in predictions) == pytest.approx(accuracy, abs=0.1)
    if model.nlg is not None:
        assert "Oslo" in pipeline("dual-nlg", model=directory)("[flight; to: Oslo;]")["generated_text"]


@pytest.mark.slow
def test_stored_tuning_equals_tuning_the_public_checkpoint_itself(public_directory):
    stored = load_model(public_directory).tuned_settings
    refitted = tune_on_noisy_rows(public_directory)
    assert refitted.nlu == stored.nlu
    assert refitted.threshold == stored.threshold
    assert not refitted.uses_counts
    assert refitted.to_public() == refitted
    for name in ("plain", "reranked"):
        assert vars(refitted.calibrations[name].frame_calibrator) == pytest.approx(
            vars(stored.calibrations[name].frame_calibrator), abs=1e-3
        )


def test_tuning_a_public_checkpoint_requires_an_explicit_split(public_directory):
    with pytest.raises(DataError, match="--split all"):
        tune_checkpoint(Path(public_directory), load_data(make_toy_rows(400)))


def test_continued_training_of_a_public_checkpoint_counts_no_rows(public_directory, tmp_path):
    settings = {"validation": VALIDATION_ROWS[:30], "max_steps": 1, "learning_rate": 0}
    model = load_model(train_causal_model(public_directory, tmp_path / "continued", make_toy_rows(10), **settings))
    assert model.marginals == {}
    assert not model.tuned_settings.uses_counts
    assert model.tuned_settings.nlu.row_count == 30


def test_checkpoint_without_the_optional_keys_predicts_the_same_and_is_not_published(get_tuned_checkpoint, tmp_path):
    directory = shutil.copytree(get_tuned_checkpoint("causal"), tmp_path / "model")
    expected = predict_test_rows(directory)
    content = json.loads((directory / "tuning.json").read_text())
    required_keys = ("nlu", "nlg", "calibrations", "threshold")
    (directory / "tuning.json").write_text(json.dumps({key: content[key] for key in required_keys}))
    assert predict_test_rows(directory) == expected
    with pytest.raises(CheckpointError, match="dualft tune"):
        export_public_checkpoint(directory, tmp_path / "public")
