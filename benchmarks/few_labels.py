"""Measure what each step gains for a user with 300 rows, and compare with JointBERT on the same rows.

    python -m benchmarks.few_labels snips [--steps default joint_bert ...] [--seeds 42 1 2] [--split validation]

The rows are `Random(0).sample(train, 300)`, and training holds out its validation rows from those. The unlabeled
utterances are 3,000 others. Models and predictions are saved in --output_dir, so a second call resumes the first.
"""

import json
import math
import statistics
from itertools import batched
from pathlib import Path
from random import Random

import numpy as np
from transformers import set_seed

from benchmarks.joint_bert import JointBert, JointBertEnsemble
from benchmarks.utils import create_argument_parser, get_best_targets, print_table, run_dualft, write_rows
from dualft import DualTrainingArguments, Frame, load_data, load_model
from dualft.data import subsample_evenly
from dualft.frames.text_style import TextStyle
from dualft.inference.builders import build_nlu_inference
from dualft.inference.options import InferenceOptions
from dualft.metrics import understanding_scores
from dualft.models.modeling_utils import resolve_device, supports_bf16
from dualft.training.data_augmentation import DataAugmenter

LABELED_COUNT = 300
UNLABELED_COUNT = 3000
GENERATED_COUNT = 2 * LABELED_COUNT
MAX_SCORED_ROWS = {"validation": 400, "test": 1000}
METRICS = ("intent_accuracy", "slot_f1", "frame_accuracy")
Z_SCORE_95 = 1.96

BERT_MODEL = "google-bert/bert-base-uncased"
BERT_EPOCHS = 20
BERT_BATCH_SIZE = 16
# The learning rates and schedule of dualft's tagger. At the paper's rate, JointBERT underfits 300 rows.
BERT_ENCODER_LEARNING_RATE = 8e-5
BERT_HEAD_LEARNING_RATE = 2e-3
BERT_WARMUP_RATIO = 0.1

# Each step is a `parse_` method of `FewLabelsExperiment`.
STEPS = (
    "default",
    "tagger_alone",
    "verify_all",
    "without_tagger",
    "unlabeled",
    "augment",
    "both",
    "gru",
    "student",
    "joint_bert",
    "two_joint_berts",
)


def parse_with_checkpoint(directory, texts, **options):
    return get_best_targets(build_nlu_inference(load_model(directory), InferenceOptions(**options))(texts))


class FewLabelsExperiment:
    """The models of one data set and seed. Each `parse_` method trains what it requires and returns frames."""

    def __init__(self, data, directory, seed, unlabeled_count):
        self.seed = seed
        self.seed_directory = directory / str(seed)
        self.data_directory = directory / "data"
        self.unlabeled_path = directory / "unlabeled.txt"
        self.rows = Random(0).sample(data["train"], LABELED_COUNT)
        write_rows(self.data_directory / "train.jsonl", self.rows)
        # Since a test split exists, training holds out rows only for validation.
        write_rows(self.data_directory / "test.jsonl", data["test"])

        labeled_texts = {row.text for row in self.rows}
        remaining_texts = [row.text for row in data["train"] if row.text not in labeled_texts]
        unlabeled_texts = Random(1).sample(remaining_texts, UNLABELED_COUNT)[:unlabeled_count]
        self.unlabeled_path.write_text("\n".join(unlabeled_texts), encoding="utf-8")

    def _train_if_missing(self, name, *command):
        """Return the directory of the model `name`, which the dualft `command` trains."""
        directory = self.seed_directory / name
        if not (directory / "dualft.json").exists():
            flags = ["--data", self.data_directory, "--seed", self.seed, "--output_dir", directory]
            run_dualft(*command, *flags, "--overwrite_output_dir")
        return directory

    def _train_default_model(self):
        return self._train_if_missing("default", "train")

    def _continue_training(self, name, *flags):
        return self._train_if_missing(name, "train", "--model", self._train_default_model(), *flags)

    def _generate_rows(self):
        """Return the path of the rows that the default model generates."""
        path = self.seed_directory / "generated.jsonl"
        if not path.exists():
            model = self._train_default_model()
            output = run_dualft("augment", model, "--data", self.data_directory, "--count", GENERATED_COUNT)
            path.write_text(output, encoding="utf-8")
        return path

    def _train_joint_bert(self, seed, swap_probability):
        set_seed(seed)
        rng = Random(seed)
        device = resolve_device()
        model = JointBert(BERT_MODEL, self.rows).to(device)
        augmenter = DataAugmenter(self.rows, TextStyle(), DualTrainingArguments(swap_values=swap_probability))
        rows = []
        for _ in range(BERT_EPOCHS):
            rows += [augmenter.swap_values(row, rng) for row in rng.sample(self.rows, len(self.rows))]
        batches = list(batched(rows, BERT_BATCH_SIZE))

        def get_learning_rate_scale(step):
            return float(np.interp(step / len(batches), (0, BERT_WARMUP_RATIO, 1), (0, 1, 0)))

        for _ in model.iter_training_steps(
            batches,
            bf16=supports_bf16(device),
            encoder_learning_rate=BERT_ENCODER_LEARNING_RATE,
            head_learning_rate=BERT_HEAD_LEARNING_RATE,
            schedule=get_learning_rate_scale,
        ):
            pass
        return model.eval()

    def parse_default(self, texts):
        return parse_with_checkpoint(self._train_default_model(), texts)

    def parse_without_tagger(self, texts):
        """Parse with a causal LM alone. It is trained separately, since the default one is trained as a verifier."""
        return parse_with_checkpoint(self._train_if_missing("without_tagger", "train", "--tagger", "none"), texts)

    def parse_tagger_alone(self, texts):
        return parse_with_checkpoint(self._train_default_model(), texts, rerank=False)

    def parse_verify_all(self, texts):
        return parse_with_checkpoint(self._train_default_model(), texts, rerank=True)

    def parse_unlabeled(self, texts):
        return parse_with_checkpoint(self._continue_training("unlabeled", "--unlabeled", self.unlabeled_path), texts)

    def parse_augment(self, texts):
        flags = ["--data", self._generate_rows(), "--num_train_epochs", 2]
        return parse_with_checkpoint(self._continue_training("augment", *flags), texts)

    def parse_both(self, texts):
        """Parse after training on both generated rows and unlabeled utterances."""
        flags = ["--data", self._generate_rows(), "--unlabeled", self.unlabeled_path]
        return parse_with_checkpoint(self._continue_training("both", *flags), texts)

    def parse_gru(self, texts):
        return parse_with_checkpoint(self._train_if_missing("gru", "gru", "--tasks", "nlu"), texts)

    def parse_student(self, texts):
        flags = ["--unlabeled", self.unlabeled_path, "--count", 0, "--tasks", "nlu"]
        student = self._train_if_missing("student", "distill", self._train_default_model(), *flags)
        return parse_with_checkpoint(student, texts)

    def parse_joint_bert(self, texts):
        return self._train_joint_bert(self.seed, swap_probability=0.0).parse(texts)

    def parse_two_joint_berts(self, texts):
        """Parse with a control that matches the default model: an ensemble of two, trained with value swapping."""
        models = [self._train_joint_bert(2 * self.seed + offset, swap_probability=0.5) for offset in range(2)]
        return JointBertEnsemble(models).parse(texts)


def load_or_predict_frames(step, seed, data, rows, args):
    """Return the frames that `step` predicts for `rows`, which are cached in `args.output_dir`."""
    directory = args.output_dir / Path(args.data).stem
    path = directory / str(seed) / f"{step}-{args.split}.json"
    if not path.exists():
        experiment = FewLabelsExperiment(data, directory, seed, args.unlabeled_count)
        frames = getattr(experiment, f"parse_{step}")([row.text for row in rows])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps([frame.to_dict() for frame in frames]))
    return [Frame.from_dict(content) for content in json.loads(path.read_text())]


def compute_row_accuracies(gold_frames, frames_by_seed):
    """Return, for each row, the percentage of seeds that predict its frame."""
    accuracies = []
    for index, gold_frame in enumerate(gold_frames):
        accuracies.append(100 * statistics.mean(frames[index].matches(gold_frame) for frames in frames_by_seed))
    return np.array(accuracies)


def format_paired_gain(gains):
    """Format the mean of `gains` and the half-width of its 95% interval."""
    half_width = Z_SCORE_95 * gains.std(ddof=1) / math.sqrt(len(gains))
    return f"{gains.mean():+.1f} ± {half_width:.1f}"


def parse_arguments(argv):
    parser = create_argument_parser(__doc__)
    parser.add_argument("data")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[42, 1, 2])
    parser.add_argument(
        "--unlabelled",
        dest="unlabeled_count",
        type=int,
        default=UNLABELED_COUNT,
        help="use fewer unlabeled utterances; each value requires its own --output_dir",
    )
    parser.add_argument("--split", choices=MAX_SCORED_ROWS, default="test")
    parser.add_argument("--output_dir", type=Path, default=Path("out/few-labels"))
    return parser.parse_args(argv)


def main(argv=None):
    args = parse_arguments(argv)
    data = load_data(args.data)
    rows = subsample_evenly(data[args.split], MAX_SCORED_ROWS[args.split])
    gold_frames = [row.frame for row in rows]
    baseline_accuracies = None
    table_rows = []
    for step in args.steps:
        frames_by_seed = [load_or_predict_frames(step, seed, data, rows, args) for seed in args.seeds]
        scores_by_seed = [understanding_scores(gold_frames, frames) for frames in frames_by_seed]
        row_accuracies = compute_row_accuracies(gold_frames, frames_by_seed)
        if baseline_accuracies is None:
            baseline_accuracies = row_accuracies
        cells = [step]
        for metric in METRICS:
            cells.append(f"{statistics.mean(scores[metric] for scores in scores_by_seed):.1f}")
        cells.append(", ".join(f"{scores['frame_accuracy']:.1f}" for scores in scores_by_seed))
        cells.append(format_paired_gain(row_accuracies - baseline_accuracies))
        table_rows.append(cells)
    header = [f"{len(rows)} rows", "Intent", "Slot F1", "Frame", "Frame, by seed", f"Paired gain over {args.steps[0]}"]
    print_table(header, table_rows)


if __name__ == "__main__":
    main()
