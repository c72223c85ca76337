"""Training and scoring with a disk cache: a run's directory is named by a hash of its settings."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from benchmarks.dual_learning.scoring import CachedConditional, Scores, compute_scores
from dualft import GruTrainingArguments, Schema, load_model
from dualft.checkpoint import DualModel
from dualft.checkpoint.pretrained import load_marginal
from dualft.cli.config_file import convert_to_flags
from dualft.cli.evaluation_commands import parse_evaluate_arguments
from dualft.cli.training_commands import parse_training_arguments
from dualft.data import DatasetSplits, UnpairedData, load_data, make_splits
from dualft.evaluation import evaluate_model
from dualft.inference.components import InferenceComponents
from dualft.inference.options import InferenceOptions
from dualft.inference.tuned_settings import RerankingSettings, TunedSettings
from dualft.models.marginals import MARGINAL_CLASSES
from dualft.reranking.scorers import CachedScorer
from dualft.training.count_models import build_count_models
from dualft.training.marginal_arguments import MarginalTrainingArguments
from dualft.training.marginals import build_marginal_rows, train_marginal
from dualft.training.training_data import TrainingData
from dualft.training.tuning import tune_inference_settings
from dualft.workflows.train import GruScriptArguments, train_dual_model

type Settings = dict[str, Any]

FIXED_SETTINGS = {"disable_tqdm": "true", "save_strategy": "no", "eval_strategy": "no", "overwrite_output_dir": "true"}
# The settings that determine the training rows of a run.
DATA_SETTING_NAMES = ("data", "max_rows", "labeled_share", "data_seed")
# The marginals that chapter 7 reranks with. They are slow to train, so their epochs are limited.
RERANKING_MARGINALS = ("rnn", "masked")
RERANKING_MARGINAL_EPOCHS = 5
MAX_MARGINAL_VALIDATION_ROWS = 500
MAX_TUNING_ROWS = 300
GREEDY_OPTIONS = InferenceOptions(num_beams=1, unchecked=True, batch_size=128)


class MissingResultError(Exception):
    """A read-only runner was asked for a result that is not cached."""


@cache
def _load_splits(data: str) -> DatasetSplits:
    return make_splits(load_data(data))


def _parse_settings(settings: Settings, output_directory: Path) -> tuple[GruScriptArguments, GruTrainingArguments]:
    flags = convert_to_flags(settings | FIXED_SETTINGS | {"output_dir": str(output_directory)})
    return parse_training_arguments((GruScriptArguments, GruTrainingArguments), flags)


def _build_training_data(
    script_args: GruScriptArguments, args: GruTrainingArguments, splits: DatasetSplits
) -> TrainingData:
    """Return the paired and unpaired data that a run with these arguments trains on."""
    all_data = TrainingData(splits["train"], [], UnpairedData(), Schema())
    return script_args.build_training_data(all_data, splits, args)


@dataclass(frozen=True)
class CachedRunner:
    """Computes each result once, also across processes, and stores it under `output_directory`.

    If `read_only`, a result that is not stored raises `MissingResultError`.
    """

    output_directory: Path
    read_only: bool = False

    def _get_run_directory(self, settings: Settings) -> Path:
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
        return self.output_directory / "runs" / digest[:12]

    def _load_or_compute(self, settings: Settings, name: str, compute: Callable[[Path], Any]) -> Any:
        """Return the result `name` of a run, calling `compute(run_directory)` if it is not stored."""
        directory = self._get_run_directory(settings)
        result_path = directory / f"{name}.json"
        if not result_path.exists():
            if self.read_only:
                raise MissingResultError(result_path)
            directory.mkdir(parents=True, exist_ok=True)
            with FileLock(directory / f"{name}.lock"):
                # Another process may have computed it while this one waited for the lock.
                if not result_path.exists():
                    start_time = time.monotonic()
                    with (directory / f"{name}.log").open("w") as log_file, redirect_stdout(log_file):
                        result = compute(directory)
                    seconds = round(time.monotonic() - start_time)
                    temporary_path = result_path.with_suffix(".tmp")
                    temporary_path.write_text(json.dumps({"settings": settings, "result": result, "seconds": seconds}))
                    temporary_path.replace(result_path)
        return json.loads(result_path.read_text())["result"]

    def train_shared_marginal(self, settings: Settings, kind: str) -> str:
        """Return the directory of a marginal of the run's paired and unpaired data. All methods and seeds share it."""
        data_settings = {name: settings[name] for name in DATA_SETTING_NAMES if name in settings}

        def compute(directory: Path) -> None:
            # Any method but "supervised" keeps the unpaired data.
            script_args, args = _parse_settings(data_settings | {"method": "dsl"}, directory)
            splits = _load_splits(settings["data"])
            training_data = _build_training_data(script_args, args, splits)
            rows = build_marginal_rows(MARGINAL_CLASSES[kind].target_type, training_data.rows, training_data.unpaired)
            marginal_args = MarginalTrainingArguments(
                num_train_epochs=RERANKING_MARGINAL_EPOCHS if kind in RERANKING_MARGINALS else None,
                bf16=args.bf16,
                disable_tqdm=True,
                eval_steps=0.2,
            )
            validation_rows = splits["validation"][:MAX_MARGINAL_VALIDATION_ROWS]
            train_marginal(kind, rows, validation_rows, marginal_args).save_pretrained(directory / "model")

        marginal_settings = data_settings | {"kind": kind}
        self._load_or_compute(marginal_settings, "trained", compute)
        return str(self._get_run_directory(marginal_settings) / "model")

    def train_model(self, settings: Settings) -> dict[str, Any]:
        """Return the summary of the training run."""

        def compute(directory: Path) -> dict[str, Any]:
            marginal_paths = {}
            for name in ("text_marginal", "frame_marginal"):
                if name in settings:
                    marginal_paths[name] = self.train_shared_marginal(settings, settings[name])
            script_args, args = _parse_settings(settings | marginal_paths, directory / "model")
            return train_dual_model(script_args, args) | {"threads": torch.get_num_threads()}

        return self._load_or_compute(settings, "trained", compute)

    def _load_trained_model(self, settings: Settings) -> DualModel:
        self.train_model(settings)
        return load_model(self._get_run_directory(settings) / "model")

    def evaluate_greedy(self, settings: Settings, split: str) -> Scores:
        """Score greedy search, without reranking or checks."""

        def compute(directory: Path) -> Scores:
            rows = _load_splits(settings["data"])[split]
            return compute_scores(self._load_trained_model(settings), rows, GREEDY_OPTIONS)

        return self._load_or_compute(settings, split, compute)

    def evaluate_with_defaults(self, settings: Settings) -> Scores:
        """Score the test split with the pipelines' default options, and add the training time and thread count."""

        def compute(directory: Path) -> Scores:
            evaluation = evaluate_model(self._load_trained_model(settings), _load_splits(settings["data"])["test"])
            evaluation.save(directory / "evaluation")
            summary = self.train_model(settings)
            return evaluation.metrics | {"seconds": summary["seconds"], "threads": summary["threads"]}

        return self._load_or_compute(settings, "defaults", compute)

    def _build_reranking_components(self, settings: Settings) -> InferenceComponents:
        """Return the run's model with caches, set up to rerank with the thesis's marginals."""
        model = self._load_trained_model(settings)
        script_args, args = _parse_settings(settings, self._get_run_directory(settings))
        training_data = _build_training_data(script_args, args, _load_splits(settings["data"]))
        marginals = dict(build_count_models(training_data.rows, None))
        for kind in RERANKING_MARGINALS:
            marginals[kind] = CachedScorer(load_marginal(self.train_shared_marginal(settings, kind)))
        return replace(
            InferenceComponents.from_model(model),
            nlu=CachedConditional(model.nlu),
            nlg=CachedConditional(model.nlg),
            marginals=marginals,
            tuned_settings=TunedSettings(nlu=RerankingSettings("masked"), nlg=RerankingSettings("rnn")),
        )

    def evaluate_dual_inference(
        self, settings: Settings, recipe_paths: Sequence[Path], max_texts: int, max_frames: int
    ) -> list[Scores]:
        """Score the test split under each evaluation recipe. The weights are tuned for the last recipe's search."""

        def compute(directory: Path) -> list[Scores]:
            splits = _load_splits(settings["data"])
            components = self._build_reranking_components(settings)
            recipe_options = [parse_evaluate_arguments("", ["--config", str(path)])[1] for path in recipe_paths]
            tuned_settings = tune_inference_settings(
                components, splits["validation"], max_rows=MAX_TUNING_ROWS, options=recipe_options[-1]
            )
            # The round-trip check affects no score here, so its parser skips reranking and calibration.
            nlu_settings = replace(tuned_settings.nlu, rerank=False)
            scoring_settings = replace(tuned_settings, nlu=nlu_settings, calibrations={})
            components = replace(components, tuned_settings=scoring_settings)
            results = []
            for options in recipe_options:
                scores = compute_scores(components, splits["test"], options, max_texts, max_frames)
                results.append(scores | {"tuning": tuned_settings.get_summary()})
            return results

        return self._load_or_compute(settings, "dual-inference", compute)
