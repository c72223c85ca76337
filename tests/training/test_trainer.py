"""`DualTrainer` as the entry point: its family, subclassing, data selection, model card and cross-validation."""

import json

import pytest
from transformers import Trainer, TrainingArguments, pipeline

from dualft import DualTrainer, DualTrainingArguments, Frame, GruTrainingArguments, load_data
from dualft.cli.main import main
from dualft.data import folds
from dualft.errors import DataError, OptionError
from dualft.training import CausalDualTrainer, GruTrainer
from dualft.training.training_data import select_training_data
from tests.gru_utils import TINY_GRU_SETTINGS, make_gru_trainer, train_gru_model
from tests.testing_utils import make_causal_trainer, make_toy_rows, write_rows

ROWS = make_toy_rows(10)
ONE_STEP_SETTINGS = {"max_steps": 1, "no_tuning": True, "save_strategy": "no", "bf16": False, "disable_tqdm": True}


class ScaledLossTrainer(DualTrainer):
    """A user's subclass with its own signature, which creates the arguments itself."""

    def __init__(self, base_model, output_directory, loss_factor, **kwargs):
        self.loss_factor = loss_factor
        self.losses = []
        self.batch_count = 0
        if base_model is None:
            args = GruTrainingArguments(str(output_directory), **ONE_STEP_SETTINGS | TINY_GRU_SETTINGS)
        else:
            args = DualTrainingArguments(str(output_directory), **ONE_STEP_SETTINGS)
        super().__init__(base_model, args, train_dataset=ROWS, **kwargs)

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        loss = super().compute_loss(model, inputs, num_items_in_batch=num_items_in_batch)
        self.losses.append(loss.item())
        self.batch_count += 1
        return self.loss_factor * loss


@pytest.mark.parametrize("family_class", [CausalDualTrainer, GruTrainer])
def test_subclass_overrides_wrap_the_family_implementation(get_base_model, tmp_path, family_class):
    base_model = get_base_model() if family_class is CausalDualTrainer else None
    trainer = ScaledLossTrainer(base_model, tmp_path, loss_factor=2)
    for expected_class in (ScaledLossTrainer, DualTrainer, family_class, Trainer):
        assert isinstance(trainer, expected_class)
    assert trainer.train().training_loss == pytest.approx(2 * trainer.losses[0])


def test_subclass_overrides_apply_to_both_rounds_of_self_training(get_base_model, tmp_path):
    trainer = ScaledLossTrainer(get_base_model(), tmp_path, loss_factor=2, unlabeled=["Fly away."])
    training_loss = trainer.train().training_loss
    assert trainer.batch_count == 2
    assert training_loss == pytest.approx(2 * trainer.losses[1])


def test_init_refuses_invalid_argument_types(tmp_path):
    with pytest.raises(OptionError, match="not TrainingArguments"):
        DualTrainer(None, TrainingArguments(str(tmp_path)), train_dataset=ROWS)
    with pytest.raises(OptionError, match="unlabeled must be a list"):
        make_causal_trainer(None, tmp_path, ROWS, unlabeled="log.txt")


def test_init_refuses_data_without_rows_for_the_task(get_base_model, tmp_path):
    with pytest.raises(DataError, match="no rows that train nlg"):
        make_causal_trainer(get_base_model(), tmp_path, [{"text": "Hi.", "intent": "hi", "task": "nlu"}], tasks=["nlg"])


def test_init_accepts_data_frames(tmp_path):
    pandas = pytest.importorskip("pandas")
    data_frame = pandas.DataFrame({"text": ["Hello.", "Bye.", "Hi."], "intent": ["greet", "leave", "greet"]})
    trainer = make_gru_trainer(tmp_path, data_frame[:2], data_frame[2:])
    assert [row.text for row in trainer.train_rows] == ["Hello.", "Bye."]
    assert [row.text for row in trainer.eval_dataset] == ["Hi."]


def test_validation_never_falls_back_to_the_training_split(get_base_model, tmp_path):
    with pytest.raises(DataError, match="no validation split"):
        make_causal_trainer(get_base_model(), tmp_path, ROWS, {"train": ROWS, "test": ROWS})


@pytest.mark.parametrize(
    ("split_strategy", "expected_training_texts", "expected_validation_texts"),
    [
        ("existing", ["train", "new"], ["validation"]),
        ("hold_out", ["train", "new"], ["validation"]),
        ("all_rows", ["train", "validation", "Validation", "new"], []),
    ],
)
def test_select_training_data_never_trains_on_a_held_out_text(
    split_strategy, expected_training_texts, expected_validation_texts
):
    splits = {name: [{"text": name, "intent": "a"}] for name in ("train", "validation", "test")}
    splits["train"] += [{"text": text, "intent": "a", "generated": True} for text in ("Test", "Validation", "new")]
    rows, validation_rows = select_training_data(load_data(splits), split_strategy)
    assert [row.text for row in rows] == expected_training_texts
    assert [row.text for row in validation_rows] == expected_validation_texts


def test_select_training_data_holds_rows_out_only_on_request():
    data = load_data([{"text": f"text {number}", "intent": "a"} for number in range(100)])
    assert [len(rows) for rows in select_training_data(data)] == [100, 0]
    assert [len(rows) for rows in select_training_data(data, "hold_out")] == [80, 10]


def test_create_model_card_writes_the_dualft_card_and_saving_keeps_its_metadata(tmp_path):
    trainer = make_gru_trainer(tmp_path, ROWS)
    trainer.create_model_card(license="mit", tags="banking")
    card = (tmp_path / "README.md").read_text()
    for expected_line in ("# A dualft model", "license: mit", "- banking", "- dual-nlu"):
        assert expected_line in card
    trainer.save_model()
    assert (tmp_path / "README.md").read_text() == card


@pytest.mark.slow
def test_folds_score_what_the_pipeline_returns(tmp_path, capsys):
    def compute_accuracy(nlu, rows, **options):
        parses = nlu([row.text for row in rows], **options)
        is_correct = [row.frame.matches(Frame.parse(parse["frame"])) for row, parse in zip(rows, parses, strict=True)]
        return 100 * sum(is_correct) / len(rows)

    data_path = write_rows(tmp_path / "rows.jsonl", make_toy_rows(100))
    settings = TINY_GRU_SETTINGS | {"max_steps": 40, "bf16": False}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    assert main(["gru", *flags, f"--data={data_path}", "--folds=2", f"--output_dir={tmp_path / 'out'}"]) == 0
    fold_accuracies = json.loads(capsys.readouterr().out)["cross_validation"]["frame_accuracy"]["folds"]

    pipeline_accuracies = []
    greedy_accuracies = []
    for index, (training_rows, held_out_rows) in enumerate(folds(load_data(data_path).rows, 2)):
        nlu = pipeline("dual-nlu", model=train_gru_model(tmp_path / str(index), training_rows, **settings))
        pipeline_accuracies.append(compute_accuracy(nlu, held_out_rows))
        greedy_accuracies.append(compute_accuracy(nlu, held_out_rows, rerank=False))
    assert fold_accuracies == pytest.approx(pipeline_accuracies)
    assert fold_accuracies != pytest.approx(greedy_accuracies)


@pytest.mark.slow
def test_folds_score_only_rows_that_the_initial_checkpoint_was_not_trained_on(tmp_path, monkeypatch, capsys):
    rows = [{"text": f"text {number}", "intent": "a"} for number in range(12)]
    checkpoint = train_gru_model(tmp_path / "initial", rows[:2], **ONE_STEP_SETTINGS)
    scored_texts = []

    def record_texts(trainer, held_out_rows):
        scored_texts.extend(row.text for row in held_out_rows)
        return {}

    def cross_validate(rows, output_name):
        data_path = write_rows(tmp_path / f"{output_name}.jsonl", rows)
        flags = [f"--model={checkpoint}", f"--data={data_path}", f"--output_dir={tmp_path / output_name}"]
        return main(["gru", *flags, "--folds=2", "--max_steps=1", "--no_tuning"])

    monkeypatch.setattr(GruTrainer, "evaluate_pipeline", record_texts)
    assert cross_validate(rows, "with-new-rows") == 0
    assert sorted(scored_texts) == sorted(row["text"] for row in rows[2:])
    assert cross_validate(rows[:2], "without-new-rows") == 2
    assert "was not trained on, but a fold has none" in capsys.readouterr().err
