"""`evaluate_model`, and the metrics, files and terminal output of its result."""

import json
from dataclasses import replace

import pytest
import sacrebleu

from dualft.checkpoint.fingerprints import TrainingFingerprints
from dualft.errors import DataError, OptionError
from dualft.evaluation import evaluate_model, print_evaluation, read_predictions
from dualft.frames import Frame
from tests.evaluation.fakes import (
    FAKE_CONFIDENCE,
    MAX_UTTERANCE_LENGTH,
    make_fake_model,
    make_row,
    make_rows_and_predictions,
    verbalize_values,
)

FLIGHT_ROW = make_row("to Rome from Oslo", "[fly; to: Rome; from: Oslo]")
GREETING_ROW = make_row("hello", "[greet]")
TRAINING_ROWS = [FLIGHT_ROW, GREETING_ROW]
OVERLONG_UTTERANCE = "hi " * MAX_UTTERANCE_LENGTH


@pytest.fixture
def model():
    return make_fake_model(TRAINING_ROWS)


def test_evaluate_model_counts_rejected_inputs_as_incorrect(model):
    rows = [*TRAINING_ROWS, make_row("play Abba", "[play; artist: Abba]"), make_row(OVERLONG_UTTERANCE, "[greet]")]
    evaluation = evaluate_model(model, rows)

    expected_metrics = {
        "intent_accuracy": 50,
        "frame_accuracy": 50,
        "slot_f1": 80,
        "slot_error_rate": pytest.approx(100 / 3),
        "rows": 4,
        "rows_trained_on": 2,
        "rows_with_unknown_labels": 1,
        "nlu_rows_refused": 1,
        "nlg_rows_refused": 1,
        "nlg_frames": 3,
    }
    assert {key: evaluation.metrics[key] for key in expected_metrics} == expected_metrics
    flight_prediction, _, unknown_label_prediction, overlong_prediction = evaluation.predictions
    assert flight_prediction.nlu.confidence == pytest.approx(FAKE_CONFIDENCE)
    assert unknown_label_prediction.nlg.text == ""
    assert "unknown intent 'play'" in unknown_label_prediction.nlg.error
    assert overlong_prediction.predicted_frame is None


def test_evaluate_model_generates_each_frame_once_per_slot_order_and_uses_all_references(model):
    rows = [
        make_row("i would like to fly Rome Oslo now", "[fly; to: Rome; from: Oslo]"),
        make_row("from oslo to rome", "[fly; from: oslo; to: rome]"),
        GREETING_ROW,
    ]
    metrics = evaluate_model(model, rows).metrics

    original_frame = rows[0].frame
    sorted_frame = Frame.parse("[fly; from: Oslo; to: Rome]")
    assert model.nlg.calls[0] == [original_frame, GREETING_ROW.frame, sorted_frame]
    assert model.nlu.calls[0] == [row.text for row in rows]
    reference_streams = [[rows[0].text, "hello"], [rows[1].text, None]]
    for key, frame in [("bleu", original_frame), ("bleu_sorted_slots", sorted_frame)]:
        hypotheses = [verbalize_values(frame), verbalize_values(GREETING_ROW.frame)]
        expected_bleu = sacrebleu.corpus_bleu(hypotheses, reference_streams, lowercase=True)
        assert metrics[key] == pytest.approx(expected_bleu.score)
    assert metrics["bleu"] > metrics["bleu_sorted_slots"]


def test_evaluate_model_scores_row_with_task_on_that_task_only(model):
    rows = [replace(GREETING_ROW, task="nlu"), make_row("Hi!", "[greet]", task="nlg")]
    metrics = evaluate_model(model, rows).metrics
    assert metrics["frame_accuracy"] == 100
    assert metrics["chrf"] < 20
    assert metrics["slot_error_rate"] is None


def test_evaluate_model_raises_if_there_is_nothing_to_evaluate(model):
    parser_only_model = replace(model, nlg=None)
    with pytest.raises(DataError, match="direction that the model lacks"):
        evaluate_model(parser_only_model, [make_row("Hi!", "[greet]", task="nlg")])
    with pytest.raises(OptionError, match=r"not trained .* tasks=\['nlg'\]"):
        evaluate_model(parser_only_model, TRAINING_ROWS, tasks=["nlg"])
    with pytest.raises(DataError, match="no rows"):
        evaluate_model(model, [])


@pytest.mark.parametrize(
    ("missing_task", "null_metric", "computed_metric"), [("nlu", "slot_f1", "bleu"), ("nlg", "bleu", "slot_f1")]
)
def test_save_writes_null_metrics_for_missing_task(model, tmp_path, missing_task, null_metric, computed_metric):
    single_task_model = replace(model, fingerprints=TrainingFingerprints(), **{missing_task: None})
    evaluate_model(single_task_model, TRAINING_ROWS).save(tmp_path)

    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics[null_metric] is None
    assert metrics["intervals"][null_metric] is None
    assert metrics["rows_trained_on"] is None
    lower_bound, upper_bound = metrics["intervals"][computed_metric]
    assert lower_bound <= metrics[computed_metric] <= upper_bound


def test_read_predictions_returns_saved_predictions(model, tmp_path):
    rows = [
        *TRAINING_ROWS,
        make_row("play 北\u2028京\n", "[play; artist: 北]"),
        make_row(OVERLONG_UTTERANCE, "[greet]", task="nlu"),
    ]
    evaluation = evaluate_model(model, rows)
    output_directory = tmp_path / "new"
    evaluation.save(output_directory)
    assert {path.name for path in output_directory.iterdir()} == {"metrics.json", "predictions.jsonl", "report.html"}
    assert read_predictions(output_directory) == evaluation.predictions


def test_prediction_serializes_under_documented_keys(model):
    (prediction,) = evaluate_model(model, [FLIGHT_ROW]).predictions
    record = prediction.to_dict()
    assert set(record) - set(FLIGHT_ROW.to_dict()) == {"trained_on", "nlu", "nlg"}
    assert set(record["nlu"]) == {"correct", "frame", "intent", "slots", "confidence"}
    assert set(record["nlg"]) == {
        "generated_text",
        "generated_text_sorted_slots",
        "span_values",
        "missing",
        "parses_back",
        "parse_lacks",
        "parse_adds",
        "faithful",
        "unverified",
    }


def test_print_evaluation_shows_literal_description_and_training_overlap(model, capsys):
    description = "[bold]x[/] :smile:"
    rows = [*TRAINING_ROWS, make_row("hi", "[greet]")]
    print_evaluation(evaluate_model(model, rows, description=description))
    output = capsys.readouterr().out
    for expected_text in (description, "66.67", "trained on 2 of these 3 rows", "case:lc"):
        assert expected_text in output


@pytest.mark.parametrize(("incorrect_count", "expected_auroc"), [(1, None), (19, None), (20, 0.5)])
def test_auroc_requires_enough_incorrect_frames(model, capsys, incorrect_count, expected_auroc):
    rows = [GREETING_ROW] * 20 + [make_row("hi", "[greet]")] * incorrect_count
    evaluation = evaluate_model(model, rows, tasks=["nlu"])
    print_evaluation(evaluation)
    output = capsys.readouterr().out
    assert evaluation.metrics["confidence"]["auroc"] == expected_auroc
    assert f"from 20 correct and {incorrect_count} incorrect frames" in output
    assert ("AUROC" in output) == (expected_auroc is not None)
    assert "Too few" not in output


def test_notes_warn_of_small_sample(model):
    notes = evaluate_model(model, TRAINING_ROWS).notes
    assert "Too few parsed rows for reliable scores or intervals: 2." in notes


@pytest.mark.parametrize("fingerprinted_row_count", [0, 10])
def test_training_overlap_is_unknown_with_incomplete_fingerprints(fingerprinted_row_count):
    rows, _ = make_rows_and_predictions(intent_count=4, row_count=100)
    fingerprints = replace(TrainingFingerprints.from_rows(rows[:fingerprinted_row_count]), is_complete=False)
    model = replace(make_fake_model(rows), fingerprints=fingerprints)
    evaluation = evaluate_model(model, rows, tasks=["nlu"])
    assert evaluation.metrics["rows_trained_on"] is None
    assert {prediction.is_in_training_data for prediction in evaluation.predictions} == {None}


@pytest.mark.parametrize(
    ("has_parser", "sentence", "expected_faithful"),
    [(True, "to Rome from Oslo", True), (False, "to Rome from Oslo", None), (False, "to Rome from Oslo at 9", False)],
)
def test_is_faithful_is_true_only_for_verified_sentence(tmp_path, has_parser, sentence, expected_faithful):
    model = make_fake_model(TRAINING_ROWS, generate_text=lambda _: sentence)
    if not has_parser:
        model = replace(model, nlu=None)
    evaluate_model(model, [FLIGHT_ROW], tasks=["nlg"]).save(tmp_path)

    (prediction,) = read_predictions(tmp_path)
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    is_unfaithful = expected_faithful is False
    assert prediction.nlg.is_faithful is expected_faithful
    assert prediction.nlg.passes_checks != is_unfaithful
    assert ("The sentence adds <bdi>9</bdi>" in report) == is_unfaithful
