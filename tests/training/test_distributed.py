"""Training on two CPU ranks against training in one process. Each test is one launch, which takes most of its time."""

import json

import pytest
import torch

from dualft import load_model
from dualft.cli.main import main
from tests.distributed_utils import launch_distributed
from tests.gru_utils import NO_AUGMENTATION_SETTINGS
from tests.testing_utils import make_toy_rows, write_rows
from tests.training.training_utils import load_weights

pytestmark = pytest.mark.slow

CAUSAL_RECIPE = "recipes/finetune_gpt2.py"
GRU_RECIPE = "recipes/train_gru.py"
SGD_FLAGS = ["--optim=sgd", "--learning_rate=0.1", "--warmup_steps=0", "--bf16=false", "--use_cpu"]
CAUSAL_FLAGS = [*SGD_FLAGS, "--max_steps=2", "--generation_share=1", "--eval_steps=1", "--save_steps=1"]
# Rounding to float16 would amplify differences that are within the tolerance of the comparisons.
CAUSAL_FLAGS.append("--save_float32")
CAUSAL_VARIANTS = {
    "sampled": ["--sampled_tokens=50"],
    "lora": ["--lora", "--activation_checkpointing", "--no_tuning"],
    "adam": ["--optim=adamw_torch", "--learning_rate=1e-3", "--no_tuning"],
}
ONE_PROCESS_BATCH_FLAGS = ["--per_device_train_batch_size=16"]
TWO_RANK_BATCH_FLAGS = ["--per_device_train_batch_size=4", "--gradient_accumulation_steps=2"]


class CausalRuns:
    """Runs of some `CAUSAL_VARIANTS` on two ranks, uninterrupted and resumed, and their single-process reference."""

    def __init__(self, base_model, directory, variants):
        self.base_model = base_model
        self.directory = directory
        self.variants = variants
        self.resumed_variants = variants[1:]
        (directory / "data").mkdir()
        write_rows(directory / "data" / "train.jsonl", make_toy_rows(60))
        write_rows(directory / "data" / "validation.jsonl", make_toy_rows(11, seed=1))

    def build_flags(self, variant, run_name):
        inputs = [f"--model={self.base_model}", f"--data={self.directory / 'data'}"]
        output = f"--output_dir={self.directory / run_name / variant}"
        return [*inputs, *CAUSAL_FLAGS, *CAUSAL_VARIANTS[variant], output]

    def build_distributed_runs(self):
        runs = [[CAUSAL_RECIPE, *self.build_flags(variant, "two"), *TWO_RANK_BATCH_FLAGS] for variant in self.variants]
        for variant in self.resumed_variants:
            resume_flag = f"--resume_from_checkpoint={self.directory}/two/{variant}/checkpoint-1"
            runs.append([CAUSAL_RECIPE, *self.build_flags(variant, "resumed"), *TWO_RANK_BATCH_FLAGS, resume_flag])
        return runs

    def assert_results_match(self, summaries, capsys):
        for variant, summary in zip(self.variants, summaries, strict=False):
            capsys.readouterr()
            assert main(["train", *self.build_flags(variant, "one"), *ONE_PROCESS_BATCH_FLAGS]) == 0
            expected_summary = json.loads(capsys.readouterr().out)
            assert summary["validation"] == pytest.approx(expected_summary["validation"], rel=1e-4)
            self.assert_weights_match(variant, "one", atol=2e-5, rtol=0)
        for variant in self.resumed_variants:
            self.assert_weights_match(variant, "resumed")

    def assert_weights_match(self, variant, run_name, **tolerances):
        actual_weights = load_weights(self.directory / "two" / variant)
        torch.testing.assert_close(actual_weights, load_weights(self.directory / run_name / variant), **tolerances)


def launch_runs(runs, config, tmp_path):
    """Return the printed summaries, the recorded events and standard error."""
    event_directory = tmp_path / "events"
    event_directory.mkdir()
    result = launch_distributed(
        "tests/training/distributed_worker.py", event_directory, json.dumps(runs), config=config
    )
    summaries = [json.loads(line) for line in result.stdout.splitlines()]
    return summaries, {path.name for path in event_directory.iterdir()}, result.stderr


def build_gru_flags(directory):
    data_path = write_rows(directory / "gru.jsonl", make_toy_rows(20))
    settings = NO_AUGMENTATION_SETTINGS | {
        "text_marginal": "text_counts",
        "frame_marginal": "frame_counts",
        "max_grad_norm": 0,
        "max_steps": 1,
        "dropout": 0,
        "hidden_size": 16,
        "cycles_from": 0,
    }
    flags = [f"--data={data_path}", "--use_all_rows", "--no_tuning", "--method", "dsl", "joint", *SGD_FLAGS]
    return flags + [f"--{name}={value}" for name, value in settings.items()]


def build_self_training_flags(checkpoint, directory):
    """`checkpoint` requires a trained tagger: a new one has no confident draft after 3 steps, so it labels nothing."""
    unlabeled_path = directory / "unlabeled.txt"
    unlabeled_path.write_text("\n".join(row["text"] for row in make_toy_rows(100, seed=5)))
    data_path = write_rows(directory / "labeled.jsonl", make_toy_rows(60))
    inputs = [f"--model={checkpoint}", f"--data={data_path}", f"--unlabeled={unlabeled_path}"]
    return [*inputs, "--use_all_rows", "--max_steps=3", "--learning_rate=1e-5"]


def test_ddp_runs_the_last_pass(get_base_model, encoder_dir, tmp_path):
    rows = [row | {"text": f"{row['text']} {index}"} for index, row in enumerate(make_toy_rows(60))]
    flags = [f"--model={get_base_model()}", f"--tagger={encoder_dir}", "--tasks=nlu", "--max_steps=2", *SGD_FLAGS]
    flags += [f"--data={write_rows(tmp_path / 'rows.jsonl', rows)}", f"--output_dir={tmp_path / 'out'}"]
    (summary,), _, stderr = launch_runs([[CAUSAL_RECIPE, *flags, "--eval_strategy=no"]], "ddp", tmp_path)
    assert summary["rows"] == 60
    assert stderr.count("Last pass: Training the tagger") == 1
    assert load_model(tmp_path / "out").fingerprints.last_pass.scores == summary["before_last_pass"]


def test_ddp_matches_one_process_and_only_rank_0_saves(get_base_model, get_checkpoint, tmp_path, capsys):
    causal_runs = CausalRuns(get_base_model(), tmp_path, ["sampled", "lora", "adam"])
    gru_flags = build_gru_flags(tmp_path)
    self_training_flags = build_self_training_flags(get_checkpoint("tagged"), tmp_path)
    runs = [
        *causal_runs.build_distributed_runs(),
        [GRU_RECIPE, *gru_flags, "--per_device_train_batch_size=10", f"--output_dir={tmp_path / 'gru-two'}"],
        [CAUSAL_RECIPE, *self_training_flags, f"--output_dir={tmp_path / 'self-trained'}"],
    ]
    summaries, events, _ = launch_runs(runs, "ddp", tmp_path)
    assert events == {"0 saved", "0 unsharded", "1 unsharded"}
    assert len(summaries) == len(runs)
    *causal_summaries, gru_summary, self_training_summary = summaries

    causal_runs.assert_results_match(causal_summaries, capsys)

    assert gru_summary["rows"] == 20
    assert main(["gru", *gru_flags, f"--output_dir={tmp_path / 'gru-one'}"]) == 0
    torch.testing.assert_close(load_weights(tmp_path / "gru-two"), load_weights(tmp_path / "gru-one"))

    assert self_training_summary["rows"] > 60
    assert load_model(tmp_path / "self-trained").has_tagger


def test_fsdp_matches_one_process_and_is_refused_where_it_would_become_ddp(get_base_model, tmp_path, capsys):
    causal_runs = CausalRuns(get_base_model(), tmp_path, ["sampled", "adam"])
    refused_run = [CAUSAL_RECIPE, *causal_runs.build_flags("adam", "refused"), "--expect_fsdp_refusal"]
    runs = causal_runs.build_distributed_runs()
    summaries, events, error_output = launch_runs([refused_run, *runs], "fsdp", tmp_path)
    assert "error: fsdp requires several GPUs" in error_output
    assert events == {"0 saved", "0 sharded", "1 sharded"}
    assert len(summaries) == len(runs)
    causal_runs.assert_results_match(summaries, capsys)
