"""`dualft audit`."""

import json
from itertools import permutations

import pytest

from dualft import load_data, load_model
from dualft.cli.main import main
from dualft.workflows import audit as audit_module
from dualft.workflows.audit import audit
from tests.gru_utils import train_gru_model
from tests.testing_utils import make_toy_rows, write_rows

# (text, incorrect frame) -> expected reason.
LABEL_ERRORS = {
    ("Fly from Oslo to Rome.", "[flight; to: Oslo; from: Rome;]"): "'Oslo' reads as from, not to",
    ("Will it rain in Paris?", "[alarm; city: Paris;]"): "the intent reads as weather, not alarm",
    ("Fly to Denver.", "[flight;]"): "the label lacks to: Denver",
    ("Fly to New York.", "[flight; to: York;]"): "to reads as 'New York', not 'York'",
    ("Wake me at 7.", "[alarm; time: 7; state: on;]"): "the text does not say state: on",
}
ERROR_INDICES = [3, 13, 23, 33, 43]


def make_rows_with_label_errors():
    """Return toy rows with `LABEL_ERRORS` at `ERROR_INDICES`. No correctly labeled row has one of their texts."""
    mislabeled_texts = {text for text, _ in LABEL_ERRORS}
    rows = [row for row in make_toy_rows(300) if row["text"] not in mislabeled_texts]
    for index, (text, frame) in zip(ERROR_INDICES, LABEL_ERRORS, strict=True):
        rows.insert(index, {"text": text, "frame": frame})
    return rows


@pytest.mark.slow
def test_cross_validation_finds_label_errors_that_the_model_memorized(tmp_path, monkeypatch):
    rows = load_data(make_rows_with_label_errors()).rows
    mislabeled_rows = [rows[index] for index in ERROR_INDICES]
    settings = {"num_train_epochs": 25, "swap_values": 0, "word_dropout": 0, "casual_text": 0, "tasks": ["nlu"]}
    model = load_model(train_gru_model(tmp_path, rows + mislabeled_rows * 15, **settings), "cpu")
    assert sum(issue.is_likely_mislabeled for issue in audit(model, mislabeled_rows, folds=0)) <= 1

    monkeypatch.setattr(audit_module, "MIN_TRAINING_STEPS", 100)
    issues = audit(model, rows, folds=3)
    assert sorted(issue.index for issue in issues) == list(range(len(rows)))
    # These two intents have fixed sentences, so the fold that holds one out has no example of its label.
    ranked_indices = [issue.index for issue in issues if issue.row.frame.intent not in ("lights", "request")]
    assert len(set(ERROR_INDICES) & set(ranked_indices[:6])) >= 4
    assert all(issue.suggested != issue.row.frame for issue in issues if issue.is_likely_mislabeled and issue.score < 1)


def test_cross_validation_applies_only_to_rows_that_the_model_was_trained_on(checkpoint_dir, monkeypatch):
    monkeypatch.setattr(audit_module, "MIN_TRAINING_STEPS", 1)
    model = load_model(checkpoint_dir)
    unseen_cities = ["Lima", "Bern", "Riga", "Baku", "Doha", "Suva", "Apia", "Male"]
    unseen_rows = [
        {"text": f"Fly from {origin} to {destination}.", "frame": f"[flight; from: {origin}; to: {destination};]"}
        for origin, destination in permutations(unseen_cities, 2)
    ]
    rows = load_data([*unseen_rows, *make_toy_rows(1)]).rows
    scores_without_folds = {issue.index: issue.score for issue in audit(model, rows, folds=0)}
    changed_indices = [
        issue.index
        for issue in audit(model, rows, folds=2)
        if issue.score != pytest.approx(scores_without_folds[issue.index], abs=1e-3)
    ]
    assert changed_indices == [len(unseen_rows)]


def test_audit_command_prints_suggestions_and_writes_a_report(checkpoint_dir, tmp_path, capsys):
    rows = make_rows_with_label_errors()
    rows.append({"text": "<script>alert(1)</script>", "intent": "wether"})
    rows.append({"text": "far too long " * 300, "intent": "alarm"})
    data_path = write_rows(tmp_path / "rows.jsonl", rows)
    assert main(["audit", checkpoint_dir, f"--data={data_path}", "--folds=0", f"--output_dir={tmp_path}"]) == 0

    unknown_intent_issue, *issues, too_long_issue = map(json.loads, capsys.readouterr().out.splitlines())
    assert unknown_intent_issue["index"] == len(rows) - 2
    assert unknown_intent_issue["reason"] == "unknown intent 'wether'; did you mean 'weather'?"
    assert too_long_issue["index"] == len(rows) - 1
    assert too_long_issue["reason"].startswith("not checked")

    assert sorted(issue["index"] for issue in issues[:5]) == ERROR_INDICES
    for issue in issues[:5]:
        assert LABEL_ERRORS[issue["text"], issue["frame"]] in issue["reason"]
        assert issue["origin"] == f"{data_path}:{issue['index'] + 1}"
        assert issue["suggested"] != issue["frame"]
        assert issue["suggested"] == str(load_data([issue["suggested_row"]]).rows[0].frame)
    for issue in issues[10:]:
        assert issue["score"] < 0.5
        assert issue["suggested"] == issue["frame"]

    report = (tmp_path / "audit.html").read_text()
    assert "<mark>New York</mark>" in report
    assert "&lt;script&gt;" in report
    assert "<script>" not in report


@pytest.mark.parametrize(("flag", "value"), [("--folds", "1"), ("--folds", "-2"), ("--top", "0")])
def test_audit_command_rejects_invalid_arguments(checkpoint_dir, capsys, flag, value):
    assert main(["audit", checkpoint_dir, "--data", "demo", flag, value]) == 2
    assert flag in capsys.readouterr().err
