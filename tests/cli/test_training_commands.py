"""`dualft train`, its recipe script, and `dualft evaluate` on the result."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from dualft import DualTrainer
from tests.distributed_utils import REPOSITORY_ROOT
from tests.testing_utils import make_toy_rows, write_rows


@pytest.fixture
def data_path(tmp_path):
    """Return a file of 100 rows with distinct texts."""
    rows = [row | {"text": f"{row['text']} {index}"} for index, row in enumerate(make_toy_rows(100))]
    return write_rows(tmp_path / "rows.jsonl", rows)


@pytest.fixture
def train_flags(get_base_model, data_path, tmp_path):
    return [f"--model={get_base_model()}", f"--data={data_path}", f"--output_dir={tmp_path / 'out'}"]


def read_json(path):
    return json.loads(path.read_text())


def test_train_flags_override_the_config_file(run_command, get_base_model, data_path, tmp_path):
    config_path = tmp_path / "config.yaml"
    config_path.write_text(
        f"data: absent\nmodel: {get_base_model()}\nscheme: co\ntasks: [nlu]\n"
        "learning_rate: 1e-3\nmax_steps: 9\neval_strategy: no\n"
    )
    extra_data_path = write_rows(tmp_path / "extra.jsonl", [{"text": "Hello.", "intent": "greet"}])
    output_directory = tmp_path / "out"
    flags = ["--data", data_path, "--data", extra_data_path, "--max_steps", 3, "--output_dir", output_directory]
    result = run_command("train", "--config", config_path, *flags)

    assert result.status == 0
    (summary,) = result.records
    assert summary["epochs"] == pytest.approx(3 / 6)
    # Co-Training without a tagger has no last pass, so the 20 held-out rows are not trained on.
    assert summary["rows"] == 81
    assert "before_last_pass" not in summary
    assert "frame_accuracy" in summary["validation"]
    assert "held out" in result.stderr
    dual_config = read_json(output_directory / "dualft.json")
    assert dual_config["tasks"] == ["nlu"]
    assert dual_config["settings"]["scheme"] == "co"
    assert "greet" in read_json(output_directory / "schema.json")["intents"]


@pytest.mark.slow
def test_evaluate_defaults_to_the_rows_that_training_held_out(run_command, train_flags, data_path, tmp_path):
    assert run_command("train", *train_flags, "--max_steps=2", "--tasks=nlu").status == 0
    for split_flags, expected_counts in [([], (10, 0)), (["--split=all"], (100, 100))]:
        flags = ["--data", data_path, "--output_dir", tmp_path / "results", *split_flags]
        assert run_command("evaluate", tmp_path / "out", *flags).status == 0
        metrics = read_json(tmp_path / "results" / "metrics.json")
        assert (metrics["rows"], metrics["rows_trained_on"]) == expected_counts


def test_evaluate_counts_an_unknown_label_as_an_error(run_command, checkpoint_dir, tmp_path):
    rows = [{"text": "Fly to Oslo.", "frame": f"[{intent}; to: Oslo;]"} for intent in ("flight", "ferry")]
    test_path = write_rows(tmp_path / "test.jsonl", rows)
    result = run_command("evaluate", checkpoint_dir, "--data", test_path, "--output_dir", tmp_path)
    assert result.status == 0
    metrics = read_json(tmp_path / "metrics.json")
    assert metrics["frame_accuracy"] == 50
    assert metrics["slot_f1"] == 100
    assert "50.0" in result.stdout
    assert "ferry" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_train_with_folds_cross_validates_and_then_uses_all_rows(run_command, train_flags):
    result = run_command("train", *train_flags, "--folds=2", "--max_steps=30")
    assert result.status == 0
    (summary,) = result.records
    assert summary["rows"] == 100
    accuracy = summary["cross_validation"]["intent_accuracy"]
    assert len(accuracy["folds"]) == 2
    assert accuracy["mean"] == pytest.approx(sum(accuracy["folds"]) / 2)
    assert accuracy["mean"] > 30


def test_fold_does_not_learn_the_intent_slot_pairs_of_its_held_out_rows(
    run_command, train_flags, tmp_path, monkeypatch
):
    def record_fold(trainer, rows):
        is_held_out = any(row.text == rare_row["text"] for row in rows)
        has_pair = "time" in trainer.dual_model.schema.intent_slots["weather"]
        folds.append((is_held_out, has_pair))
        return {}

    folds = []
    rare_row = {"text": "Rain at noon?", "frame": "[weather; time: noon;]"}
    data_path = write_rows(tmp_path / "rare.jsonl", [rare_row])
    monkeypatch.setattr(DualTrainer, "evaluate_pipeline", record_fold)
    result = run_command("train", *train_flags, f"--data={data_path}", "--folds=2", "--max_steps=1", "--no_tuning")
    assert result.status == 0
    assert sorted(folds) == [(False, True), (True, False)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "--output_dir is required"),
        ("--output_dir {tmp}/out --epochs 3", "--epochs"),
        ("--output_dir {tmp}/out --scheme both", "--scheme"),
        ("--output_dir {tmp}/out --config {tmp}/absent.yaml", "absent.yaml"),
        ("--output_dir {tmp}/out --config {tmp}/bad.yaml", "bad.yaml: unrecognized arguments: --epochs"),
        ("--output_dir {tmp}/out --data {tmp}/empty.jsonl", "empty.jsonl"),
        ("--output_dir {tmp}/out --data {tmp}/bad.jsonl", "bad.jsonl:2"),
        ("--output_dir {tmp}/out --schema {tmp}/bad.yaml", "bad.yaml: not a schema"),
        ("--output_dir {tmp}/out --model {tmp}/absent", "absent: no such"),
        ("--output_dir {tmp}/out --model {tmp}", "cannot load the model"),
        ("--output_dir {tmp}/bad.yaml", "bad.yaml"),
        ("--output_dir {tmp}/out --metric_for_best_model accuracy", "frame_accuracy"),
        ("--output_dir {tmp}/out --train_sampling_strategy group_by_length", "train_sampling_strategy"),
        ("--output_dir {tmp}/out --model {base} --use_all_rows --load_best_model_at_end", "validation rows"),
        ("--output_dir {tmp}/out --model {base} --report_to wandb", "wandb"),
        ("--output_dir {tmp}/out --model {base} --max_steps 4 --learning_rate 1e30", "diverged"),
        ("--output_dir {checkpoint_dir}", "already holds a model"),
    ],
)
def test_train_rejects_invalid_arguments(run_command, get_base_model, checkpoint_dir, tmp_path, arguments, message):
    (tmp_path / "bad.yaml").write_text("epochs: 3")
    (tmp_path / "empty.jsonl").touch()
    write_rows(tmp_path / "bad.jsonl", [{"text": "Hi", "intent": "hi"}, {"text": "Hi", "frame": "[hi"}])
    arguments = arguments.format(tmp=tmp_path, checkpoint_dir=checkpoint_dir, base=get_base_model())
    result = run_command("train", *arguments.split())
    assert (result.status, result.stdout) == (2, "")
    assert result.stderr.count("error:") == 1
    assert message in result.stderr


@pytest.mark.slow
def test_recipe_uses_all_cores_under_accelerate_launch(train_flags, tmp_path):
    script_path = tmp_path / "recipe.py"
    script_path.write_text(
        "import atexit, runpy, torch\n"
        "atexit.register(lambda: print(torch.get_num_threads()))\n"
        f"runpy.run_path({str(REPOSITORY_ROOT / 'recipes/finetune_gpt2.py')!r}, run_name='__main__')"
    )
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes=1"]
    command = [*launcher, script_path, *train_flags, "--max_steps=1", "--tasks=nlu", "--no_tuning"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    assert process.returncode == 0, process.stderr
    summary_line, thread_count = process.stdout.splitlines()
    assert json.loads(summary_line)["rows"] == 80
    assert int(thread_count) > 1 or psutil.cpu_count(logical=False) == 1
