"""`dualft inspect`."""

import json

import pytest

TRAIN_YAML = """nlu:
- intent: fly
  examples: |
    - fly to [Oslo](city)
    - get me to oslo
    - a ticket
    - one seat
    - book it
- intent: "[bold]yes[/red] :smile:"
  examples: |
    - Book  it
"""
TEST_YAML = "nlu:\n- intent: fly\n  examples: |\n    - a ticket\n    - fly [today](date)\n"


@pytest.fixture
def project_directory(tmp_path):
    """Return a Rasa project that has each type of data issue."""
    (tmp_path / "data").mkdir()
    (tmp_path / "domain.yml").write_text("entities: [city, sum]")
    (tmp_path / "data" / "train.yml").write_text(TRAIN_YAML)
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "nlu.yml").write_text(TEST_YAML)
    return tmp_path


def test_inspect_finds_every_issue(project_directory, run_command):
    result = run_command("inspect", project_directory, "--json")
    assert result.status == 0
    report = json.loads(result.stdout)
    assert report["rows"] == {"train": 6, "test": 2}
    assert report["intents"]["fly"] == {"train": 5, "test": 2}
    assert report["schema"]["slots"]["city"] == {"span": True}
    expected_substrings = {
        "malformed_names": ["[bold]yes"],
        "conflicting_labels": ["train.yml:11"],
        "split_overlap": ["'a ticket'"],
        "rare_labels": ["yes", "slot city"],
        "labels_not_in_training": ["slot date"],
        "unlabelled_values": ["train.yml:5"],
        "entities_without_examples": ["sum"],
    }
    cases_by_type = {issue["kind"]: issue["cases"] for issue in report["problems"]}
    assert cases_by_type.keys() == expected_substrings.keys()
    for issue_type, substrings in expected_substrings.items():
        for substring, case in zip(substrings, cases_by_type[issue_type], strict=True):
            assert substring in case


def test_inspect_prints_markup_in_a_label_literally(project_directory, run_command):
    result = run_command("inspect", project_directory)
    assert result.status == 0
    assert result.stdout.startswith("8 rows (train 6, test 2), 2 intents, 2 slots")
    tables, _, _ = result.stdout.partition("Duplicates")
    assert "[bold]yes[/red] :smile:" in tables
