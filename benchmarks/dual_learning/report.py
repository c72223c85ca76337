"""The results as Markdown. The thesis's metrics are not the standard ones, so only its gains are shown beside ours."""

import csv
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from benchmarks.dual_learning.experiments import (
    COMPARISONS,
    INFERENCE_TABLE_ROWS,
    RECIPES_DIRECTORY,
    RECOMMENDED_RECIPE_DATASETS,
    RERANKED_MODEL_ROWS,
    TRAINING_TABLE_ROWS,
    ExperimentSuite,
    compute_selection_score,
)
from benchmarks.dual_learning.runner import MissingResultError
from benchmarks.dual_learning.scoring import Scores
from benchmarks.utils import format_table
from dualft.cli.config_file import load_config_file

THESIS_SCORES_PATH = Path(__file__).with_name("thesis.csv")
THESIS_METRICS = ("intent_accuracy", "slot_f1", "bleu")
MAIN_METRIC_TITLES = {"intent_accuracy": "Intent", "slot_f1": "Slot F1", "frame_accuracy": "Frame", "bleu": "BLEU"}
EXTRA_NLG_METRIC_TITLES = {"rouge1": "R-1", "rouge2": "R-2", "rougeL": "R-L", "thesis_bleu": "Thesis-style BLEU"}
# In the order of the blocks of table 6.1, and of the tables of chapter 7.
DATASET_TITLES = ("ATIS", "SNIPS", "E2E")
INFERENCE_VARIANT_TITLES = ("beam search only", "alpha 0.5, beta 0.5", "tuned weights")
MISSING_INFERENCE_SCORES = (None,) * len(INFERENCE_VARIANT_TITLES)


class ThesisRow(NamedTuple):
    """A row of a thesis table, such as "4.1a". `scores` is None if it has not been run."""

    name: str
    method: str
    scores: Scores | None


def _load_thesis_scores() -> dict[str, Scores]:
    scores_by_row = {}
    with THESIS_SCORES_PATH.open() as file:
        for record in csv.DictReader(file):
            scores = {metric: float(record[metric]) for metric in THESIS_METRICS if record[metric]}
            scores_by_row[record["row"]] = scores
    return scores_by_row


def _get_cached_result[Result](evaluate: Callable[..., Result], *arguments: object) -> Result | None:
    try:
        return evaluate(*arguments)
    except MissingResultError:
        return None


def _format_section(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a heading and a table, padding short rows and omitting empty columns."""
    padded_rows = [list(row) + [""] * (len(header) - len(row)) for row in rows]
    columns = zip(header, *padded_rows, strict=True)
    nonempty_columns = [column for column in columns if any(column[1:])]
    kept_header, *kept_rows = zip(*nonempty_columns, strict=True)
    return f"### {title}\n\n{format_table(kept_header, kept_rows)}"


def _format_score(score: float | None) -> str:
    return "" if score is None else f"{score:.1f}"


def _format_gains(scores: Scores, baseline_scores: Scores | None) -> str:
    if baseline_scores is None or scores is baseline_scores:
        return ""
    metrics = [metric for metric in THESIS_METRICS if scores.get(metric) is not None]
    return " / ".join(f"{scores[metric] - baseline_scores[metric]:+.1f}" for metric in metrics)


def _format_mean_and_deviation(values: Sequence[float | None], sign: str = "") -> str:
    if not values or None in values:
        return ""
    mean = f"{statistics.mean(values):{sign}.1f}"
    if len(values) == 1:
        return mean
    return f"{mean} ± {statistics.stdev(values):.1f}"


def _describe_method(row_name: str) -> list[str]:
    """Return the method of a training recipe, followed by the settings that distinguish the recipe."""
    settings = load_config_file(RECIPES_DIRECTORY / "thesis" / f"{row_name}.yaml")
    method = settings.get("method", "supervised")
    if "reward" in settings:
        return [method, f"REINFORCE at the {settings['reward_at']}", settings["reward"]]
    if method == "dsl":
        return [method, settings["duality_weight"], settings["frame_marginal"]]
    if "text_joint" in settings:
        text_joint = settings["text_joint"].replace("_", "-")
        frame_joint = settings["frame_joint"].replace("_", "-")
        return [method, f"text {text_joint}", f"frame {frame_joint}"]
    if method == "mi":
        return [method, settings["mi_level"]]
    return [method]


def _format_thesis_table(title: str, groups: Iterable[Sequence[ThesisRow]]) -> str:
    """Format groups of rows. The first row of each group is its baseline."""
    thesis_scores = _load_thesis_scores()
    metric_titles = MAIN_METRIC_TITLES | EXTRA_NLG_METRIC_TITLES
    table_rows = []
    for group in groups:
        baseline = group[0]
        for row in group:
            if row.scores is None:
                table_rows.append([row.name, f"{row.method}: not run"])
                continue
            score_cells = [_format_score(row.scores[metric]) for metric in metric_titles]
            measured_gains = _format_gains(row.scores, baseline.scores)
            thesis_gains = _format_gains(thesis_scores[row.name], thesis_scores[baseline.name])
            table_rows.append([row.name, row.method, *score_cells, measured_gains, thesis_gains])
    header = ["Row", "Method", *metric_titles.values(), "Our gain", "The thesis's gain"]
    return _format_section(title, header, table_rows)


def _iter_training_tables(suite: ExperimentSuite) -> Iterator[str]:
    def load_rows(table: str) -> list[ThesisRow]:
        rows = []
        for letter in TRAINING_TABLE_ROWS[table]:
            name = table + letter
            scores = _get_cached_result(suite.evaluate_thesis_row, name)
            rows.append(ThesisRow(name, ", ".join(_describe_method(name)), scores))
        return rows

    for table in ("4.1", "5.1"):
        yield _format_thesis_table(f"Table {table}: E2E", [load_rows(table)])
    rows = load_rows("6.1")
    blocks = batched(rows, len(rows) // len(DATASET_TITLES))
    for dataset_title, block in zip(DATASET_TITLES, blocks, strict=True):
        yield _format_thesis_table(f"Table 6.1: {dataset_title}", [block])


def _load_inference_rows(suite: ExperimentSuite, table: str, model_index: int) -> list[ThesisRow]:
    method = _describe_method(f"6.1{RERANKED_MODEL_ROWS[table][model_index]}")[0]
    results = _get_cached_result(suite.evaluate_reranked_model, table, model_index)
    if results is None:
        results = MISSING_INFERENCE_SCORES
    variants = zip(INFERENCE_TABLE_ROWS[model_index], INFERENCE_VARIANT_TITLES, results, strict=True)
    return [ThesisRow(table + letter, f"{method}, {title}", scores) for letter, title, scores in variants]


def _iter_inference_tables(suite: ExperimentSuite) -> Iterator[str]:
    for table, dataset_title in zip(RERANKED_MODEL_ROWS, DATASET_TITLES, strict=True):
        groups = [_load_inference_rows(suite, table, model_index) for model_index in range(len(INFERENCE_TABLE_ROWS))]
        yield _format_thesis_table(f"Table {table}: {dataset_title}", groups)


def _summarize_seeds(
    label: str, scores_by_seed: Sequence[Scores | None], baselines_by_seed: Sequence[Scores | None]
) -> list[str]:
    """Return a table row of means over the finished seeds. A gain is over the baseline of the same seed."""
    finished_scores = [scores for scores in scores_by_seed if scores is not None]
    if not finished_scores:
        return [f"{label}: not run"]
    cells = [label, str(len(finished_scores))]
    for metric in MAIN_METRIC_TITLES:
        cells.append(_format_mean_and_deviation([scores[metric] for scores in finished_scores]))
    for metric in ("slot_f1", "bleu"):
        gains = []
        for scores, baseline_scores in zip(scores_by_seed, baselines_by_seed, strict=True):
            if scores is not None and baseline_scores is not None and scores is not baseline_scores:
                gains.append(scores[metric] - baseline_scores[metric])
        cells.append(_format_mean_and_deviation(gains, sign="+"))
    return cells


def _format_comparison(suite: ExperimentSuite, comparison_name: str) -> str:
    comparison = COMPARISONS[comparison_name]
    seeds = range(suite.num_seeds)
    results = {}
    for method_name in comparison.methods:
        results[method_name] = [
            _get_cached_result(suite.evaluate_method, comparison_name, method_name, seed) for seed in seeds
        ]
    baselines = results["supervised"]

    table_rows = []
    for method_name, method in comparison.methods.items():
        weight = _get_cached_result(suite.select_weight, comparison_name, method_name)
        label = method_name if weight is None else f"{method_name}, `{method.weight_name}` {weight}"
        table_rows.append(_summarize_seeds(label, results[method_name], baselines))
    if comparison.includes_dual_inference:
        inference_results = []
        for seed in seeds:
            result = _get_cached_result(suite.evaluate_reranked_baseline, comparison_name, seed)
            inference_results.append(MISSING_INFERENCE_SCORES if result is None else result)
        beam_scores, _, tuned_scores = zip(*inference_results, strict=True)
        table_rows.append(_summarize_seeds("supervised, a beam of 20", beam_scores, baselines))
        table_rows.append(_summarize_seeds("supervised, a beam of 20 and dual inference", tuned_scores, baselines))
    header = ["Method", "Seeds", *MAIN_METRIC_TITLES.values(), "F1 gain", "BLEU gain"]
    return _format_section(comparison.title, header, table_rows)


def _format_weight_search(suite: ExperimentSuite) -> str:
    table_rows = []
    for comparison_name, comparison in COMPARISONS.items():
        for method_name, method in comparison.methods.items():
            trials = []
            for weight in method.weight_values:
                scores = _get_cached_result(suite.evaluate_weight, comparison_name, method_name, weight)
                if scores is not None:
                    trials.append(f"{weight}: {compute_selection_score(scores):.1f}")
            if trials:
                table_rows.append([comparison.title, f"{method_name}, `{method.weight_name}`", "; ".join(trials)])
    if not table_rows:
        table_rows.append(["not run"])
    header = ["Comparison", "Weight", "Mean of slot F1 and BLEU on validation data"]
    return _format_section("Weight search", header, table_rows)


def _format_recommended_recipes(suite: ExperimentSuite) -> str:
    metric_titles = MAIN_METRIC_TITLES | {"bleu_sorted_slots": "BLEU, slots sorted", "parse_back_rate": "Parse back"}
    table_rows = []
    for dataset in RECOMMENDED_RECIPE_DATASETS:
        scores = _get_cached_result(suite.evaluate_recommended_recipe, dataset)
        if scores is None:
            table_rows.append([f"{dataset}: not run"])
            continue
        score_cells = [_format_score(scores[metric]) for metric in metric_titles]
        table_rows.append([dataset, *score_cells, f"{scores['seconds'] / 60:.1f}", str(scores["threads"])])
    header = ["Data", *metric_titles.values(), "Training, minutes", "Threads"]
    return _format_section("Recommended recipes", header, table_rows)


def render_report(suite: ExperimentSuite) -> str:
    """Return the tables of the cached results. Nothing is trained, and missing results are marked "not run"."""
    suite = replace(suite, runner=replace(suite.runner, read_only=True))
    sections = [_format_recommended_recipes(suite)]
    sections += [_format_comparison(suite, comparison_name) for comparison_name in COMPARISONS]
    sections.append(_format_weight_search(suite))
    sections += _iter_training_tables(suite)
    sections += _iter_inference_tables(suite)
    return "\n".join(sections)
