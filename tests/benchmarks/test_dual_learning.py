"""The thesis's recipes, and the benchmark that runs them."""

import csv
import json
from pathlib import Path

import pytest

from benchmarks.dual_learning import runner
from benchmarks.dual_learning.experiments import ExperimentSuite
from benchmarks.dual_learning.report import render_report
from benchmarks.dual_learning.runner import CachedRunner
from benchmarks.dual_learning.scoring import compute_thesis_bleu
from dualft import GruTrainingArguments
from dualft.cli.config_file import convert_to_flags, load_config_file
from dualft.cli.main import main
from dualft.cli.training_commands import parse_training_arguments
from dualft.workflows.train import GruScriptArguments, train_dual_model
from tests.testing_utils import make_toy_rows, write_rows

REPOSITORY_ROOT = Path(__file__).parents[2]
THESIS_RECIPES = REPOSITORY_ROOT / "recipes" / "thesis"
with (REPOSITORY_ROOT / "benchmarks" / "dual_learning" / "thesis.csv").open() as file:
    THESIS_ROWS = [record["row"] for record in csv.DictReader(file)]
EVALUATION_ROWS = [row for row in THESIS_ROWS if row.startswith("7.")]
TRAINING_ROWS = [row for row in THESIS_ROWS if row not in EVALUATION_ROWS]
TRAINING_RECIPES = [THESIS_RECIPES / f"{name}.yaml" for name in ["shared", *TRAINING_ROWS]]
TRAINING_RECIPES += sorted(REPOSITORY_ROOT.glob("recipes/gru/*"))
# Supervised, dsl, joint, each reward, and mutual information.
ONE_ROW_PER_METHOD = ["4.1a", "4.1b", "5.1c", "5.1g", "5.1i", "5.1k", "6.1b", "6.1c", "6.1d"]
EVALUATION_ROW_LETTERS = {"supervised": "abc", "dsl": "def", "joint": "ghi"}
TINY_SETTINGS = {"max_steps": "2", "hidden_size": "8", "embedding_size": "4"}


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    write_rows(directory / "train.jsonl", make_toy_rows(10, seed=5))
    write_rows(directory / "validation.jsonl", make_toy_rows(2, seed=10))
    write_rows(directory / "test.jsonl", make_toy_rows(2, seed=4))
    return str(directory)


def find_line(text, prefix):
    (line,) = [line for line in text.splitlines() if line.startswith(prefix)]
    return line


def test_every_thesis_row_has_a_recipe():
    assert len(THESIS_ROWS) == 5 + 12 + 15 + 27
    assert {path.stem for path in THESIS_RECIPES.iterdir()} == {"shared", *THESIS_ROWS}


@pytest.mark.parametrize("recipe", TRAINING_RECIPES, ids=lambda path: path.stem)
def test_training_recipe_starts_with_its_command_and_has_valid_arguments(recipe):
    command = f"# accelerate launch recipes/train_gru.py --config {recipe.relative_to(REPOSITORY_ROOT)}\n"
    assert recipe.read_text().startswith(command)
    flags = ["--config", str(recipe), "--output_dir", "unused"]
    _, args = parse_training_arguments((GruScriptArguments, GruTrainingArguments), flags)
    assert args.pair == load_config_file(recipe).get("pair", "tagger")


@pytest.mark.parametrize("row", ONE_ROW_PER_METHOD)
def test_training_recipe_saves_a_model(row, data_dir, tmp_path):
    settings = TINY_SETTINGS | {"text_marginal": "text_counts", "frame_marginal": "frame_counts", "no_tuning": "true"}
    settings |= {"data": data_dir, "output_dir": str(tmp_path)}
    assert main(["gru", "--config", str(THESIS_RECIPES / f"{row}.yaml"), *convert_to_flags(settings)]) == 0
    assert (tmp_path / "dualft.json").exists()


@pytest.mark.parametrize("row", EVALUATION_ROWS)
def test_evaluation_recipe_matches_the_training_recipe_of_its_model(row):
    recipe = THESIS_RECIPES / f"{row}.yaml"
    assert recipe.read_text().startswith(f"# dualft evaluate --config recipes/thesis/{row}.yaml\n")
    settings = load_config_file(recipe)
    training_settings = load_config_file(THESIS_RECIPES / f"{Path(settings['model']).name}.yaml")
    assert training_settings["output_dir"] == settings["model"]
    assert training_settings["data"] == settings["data"]
    assert row[-1] in EVALUATION_ROW_LETTERS[training_settings.get("method", "supervised")]


@pytest.mark.slow
def test_flags_override_an_evaluation_recipe(get_checkpoint, data_dir, tmp_path):
    flags = [get_checkpoint("tagger"), "--data", data_dir, "--output_dir", str(tmp_path), "--beta", "0.2"]
    assert main(["evaluate", "--config", str(THESIS_RECIPES / "7.1b.yaml"), *flags]) == 0
    search_settings = json.loads((tmp_path / "metrics.json").read_text())["search"]
    expected = {"num_beams": 20, "rerank": True, "alpha": 0.5, "beta": 0.2, "unchecked": True}
    assert search_settings["nlu"] == expected
    assert search_settings["nlg"] == expected


@pytest.mark.slow
def test_suite_trains_each_run_once_and_reports_cached_results(data_dir, tmp_path, monkeypatch):
    trained_seeds = []

    def record_and_train(script_args, args):
        trained_seeds.append(args.seed)
        return train_dual_model(script_args, args)

    monkeypatch.setattr(runner, "train_dual_model", record_and_train)
    suite = ExperimentSuite(CachedRunner(tmp_path), num_seeds=2, overrides=TINY_SETTINGS | {"data": data_dir})
    for name in ("6.1a", "atis/supervised/0", "atis/supervised/1", "4.1a", "5.1a", "5.1c", "6.1a", "7.1/0"):
        suite.run_job(name)
    assert trained_seeds == [0, 1, 0, 0]

    report = render_report(suite)
    joint_line = find_line(report, "| 5.1c")
    assert joint_line.endswith("| +0.6 / +0.1 |")
    assert f"| {suite.evaluate_thesis_row('5.1c')['slot_f1']:.1f} |" in joint_line
    assert "±" in find_line(report, "| supervised | 2")
    assert "not run" in find_line(report, "| 5.1d")
    tuned_scores = suite.evaluate_reranked_model("7.1", 0)[-1]
    assert f"| {tuned_scores['slot_f1']:.1f} |" in find_line(report, "| 7.1c | supervised, tuned weights |")
    assert len(trained_seeds) == 4


def test_thesis_bleu_exceeds_100_for_a_perfect_sentence():
    assert compute_thesis_bleu(["a b c d e f"], [["A b c d e f."]]) > 100
    assert compute_thesis_bleu(["a x c y e z"], [["a b c d e f"]]) < 30
