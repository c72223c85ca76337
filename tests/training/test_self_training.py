"""Self-training: pseudo-labels for unlabeled utterances, and the second round on them."""

import json
import math
from dataclasses import replace

import pytest
import torch
from transformers import TrainerCallback

from dualft import Frame, Slot, load_data, load_model
from dualft.checkpoint.fingerprints import TrainingFingerprints
from dualft.cli.main import main
from dualft.errors import CheckpointError, OptionError
from dualft.frames import Row
from dualft.inference.components import InferenceComponents
from dualft.protocols import Candidate
from dualft.training import pseudo_labels, self_training
from dualft.training.model_metadata import covers_previous_training_data
from dualft.training.pseudo_labels import generate_pseudo_labels
from tests.testing_utils import make_causal_trainer, make_toy_rows, train_causal_model, write_rows
from tests.training.training_utils import KillAtStep, RoundCounter, SimulatedKill, have_equal_weights

# The rows of the session's checkpoints, and rows whose texts they were not trained on.
CHECKPOINT_ROWS = make_toy_rows(400)
CHECKPOINT_TEXTS = {row["text"] for row in CHECKPOINT_ROWS}
ROWS_BY_TEXT = {row.text: row for row in load_data(make_toy_rows(2000, seed=5)).rows}
UNSEEN_ROWS = [row for text, row in ROWS_BY_TEXT.items() if text not in CHECKPOINT_TEXTS]
UNSEEN_TEXTS = [row.text for row in UNSEEN_ROWS]
OUT_OF_SCOPE_TEXT = "Quite why zebras juggle vexes my dwarf."
# One row is new to the checkpoints, so that the first round is not skipped.
TWO_ROUND_ROWS = [*CHECKPOINT_ROWS[:40], UNSEEN_ROWS[0].to_dict()]
TWO_ROUND_SETTINGS = {
    "unlabeled": UNSEEN_TEXTS[1:11],
    "max_steps": 4,
    "save_steps": 2,
    "learning_rate": 1e-4,
    "no_tuning": True,
}


def test_generate_pseudo_labels_keeps_correct_parses_in_scope(checkpoint_dir):
    texts = [*UNSEEN_TEXTS, OUT_OF_SCOPE_TEXT, "too long " * 500]
    rows = generate_pseudo_labels(load_model(checkpoint_dir, "cpu"), texts)
    assert len(rows) > 0.8 * len(UNSEEN_ROWS)
    assert all(row.generated for row in rows)
    assert sum(replace(row, generated=False) in UNSEEN_ROWS for row in rows) > 0.95 * len(rows)
    assert OUT_OF_SCOPE_TEXT not in [row.text for row in rows]


def test_generate_pseudo_labels_drops_parses_that_generation_contradicts(checkpoint_dir):
    model = load_model(checkpoint_dir, "cpu")

    class AcceptsAnySource:
        def check(self, source):
            pass

    class ContradictingGenerator(AcceptsAnySource):
        def score(self, pairs):
            return torch.tensor([-100.0 if frame == ROWS_BY_TEXT[text].frame else 0.0 for frame, text in pairs])

    class ConfidentParser(AcceptsAnySource):
        """Proposes the model's best frame with high probability, and always its second best too."""

        def propose(self, texts, options):
            parses = model.nlu.propose(texts, replace(options, num_beams=2, margin=math.inf))
            return [[replace(best, score=-0.02), replace(second, score=-4.0)] for best, second in parses]

    parser_only_settings = replace(model.tuned_settings, nlu=replace(model.tuned_settings.nlu, alpha=1.0))
    # The schema's rules would remove some of the second frames.
    schema = replace(model.schema, intent_slots={}, whole_tokens=())
    agreeing_model = replace(
        InferenceComponents.from_model(model), nlu=ConfidentParser(), schema=schema, tuned_settings=parser_only_settings
    )
    contradicting_model = replace(agreeing_model, nlg=ContradictingGenerator())
    assert len(generate_pseudo_labels(agreeing_model, UNSEEN_TEXTS)) > 0.7 * len(UNSEEN_TEXTS)
    assert len(generate_pseudo_labels(contradicting_model, UNSEEN_TEXTS)) < 0.1 * len(UNSEEN_TEXTS)


@pytest.mark.parametrize(("variant_advantage", "expected_row_count"), [(0.02, 1), (2.0, 0)])
def test_generate_pseudo_labels_keeps_a_parse_that_ties_with_a_variant(
    get_checkpoint, variant_advantage, expected_row_count
):
    model = load_model(get_checkpoint("tagged"), "cpu")
    frame = Frame("flight", [Slot("to", "Oslo", 7, 11)])
    variant = Frame("flight", [Slot("to", "Oslo.", 7, 12)])

    class VariantParser:
        check = model.nlu.check

        def propose(self, texts, options):
            return [[Candidate(frame, -0.02, (-0.02,)), Candidate(variant, -4.0, (-4.0,))]]

    class VariantGenerator:
        check = model.nlg.check

        def score(self, pairs):
            return torch.tensor([variant_advantage if source == variant else 0.0 for source, _ in pairs])

    components = replace(InferenceComponents.from_model(model), nlu=VariantParser(), nlg=VariantGenerator())
    rows = generate_pseudo_labels(components, ["Fly to Oslo."])
    assert [row.frame for row in rows] == [frame] * expected_row_count


@pytest.mark.parametrize("strict", [True, False])
def test_generate_pseudo_labels_keeps_a_confident_off_topic_intent(get_checkpoint, strict):
    model = load_model(get_checkpoint("tagged"), "cpu")
    detector = replace(model.tuned_settings.scope_detector, out_of_scope_intents=frozenset(["lights"]))
    model = replace(model, tuned_settings=replace(model.tuned_settings, scope_detector=detector))
    rows = generate_pseudo_labels(model, ["Make it dark."], strict)
    assert [str(row.frame) for row in rows] == ["[lights; state: off;]"]


def test_generate_pseudo_labels_applies_the_rules_of_the_schema(get_checkpoint, monkeypatch):
    monkeypatch.setattr(pseudo_labels, "_MIN_STRICT_CONFIDENCE", 0)
    model = load_model(get_checkpoint("tagged"), "cpu")
    slot = Slot("time", "1", 11, 12)

    class NumberCuttingParser:
        check = model.nlu.check

        def propose(self, texts, options):
            return [[Candidate(Frame("alarm", [slot]), -0.01, (-0.01,))]]

    schema = replace(model.schema, whole_tokens=("number",))
    components = replace(InferenceComponents.from_model(model), nlu=NumberCuttingParser(), schema=schema)
    (row,) = generate_pseudo_labels(components, ["Wake me at 1,200."])
    assert str(row.frame) == "[alarm; time: 1,200;]"


def test_pseudo_label_beyond_the_context_of_the_causal_lm_is_dropped(get_checkpoint, tmp_path, monkeypatch):
    def label_all_texts(model, texts, **options):
        return [Row(text, Frame("flight"), generated=True) for text in texts]

    monkeypatch.setattr(self_training, "generate_pseudo_labels", label_all_texts)
    settings = TWO_ROUND_SETTINGS | {"unlabeled": ["Fly.", "Fly" + " z q" * 200], "max_steps": 1, "save_strategy": "no"}
    trainer = make_causal_trainer(get_checkpoint("tagged"), tmp_path, CHECKPOINT_ROWS, **settings)
    trainer.train()
    assert [row.text for row in trainer.train_rows if row.generated] == ["Fly."]


@pytest.mark.slow
def test_command_trains_on_unlabeled_texts_except_held_out_ones(checkpoint_dir, tmp_path, capsys):
    data_directory = tmp_path / "data"
    data_directory.mkdir()
    write_rows(data_directory / "train.jsonl", CHECKPOINT_ROWS)
    write_rows(data_directory / "validation.jsonl", [UNSEEN_ROWS[0].to_dict()])
    write_rows(data_directory / "test.jsonl", [UNSEEN_ROWS[1].to_dict()])
    unlabeled_path = tmp_path / "unlabeled.txt"
    unlabeled_path.write_text("\n".join([*UNSEEN_TEXTS, *UNSEEN_TEXTS, UNSEEN_TEXTS[0].upper()]))
    output_directory = tmp_path / "out"
    flags = [f"--model={checkpoint_dir}", f"--data={data_directory}", f"--unlabeled={unlabeled_path}"]
    flags += ["--unlabeled_epochs=1", "--learning_rate=1e-4", f"--output_dir={output_directory}"]
    assert main(["train", *flags]) == 0

    summary = json.loads(capsys.readouterr().out)
    fingerprints = load_model(output_directory).fingerprints
    is_trained_on = [fingerprints.has_text(text) for text in UNSEEN_TEXTS]
    assert summary["epochs"] == 1
    assert summary["rows"] == len(CHECKPOINT_ROWS) + sum(is_trained_on)
    assert not any(is_trained_on[:2])
    assert sum(is_trained_on) > 0.8 * len(UNSEEN_TEXTS)
    assert [path.name for path in output_directory.glob("*/")] == ["parts"]


@pytest.fixture(scope="module")
def uninterrupted_run(get_checkpoint, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    return train_causal_model(get_checkpoint("tagged"), directory, TWO_ROUND_ROWS, **TWO_ROUND_SETTINGS)


@pytest.mark.slow
@pytest.mark.parametrize(("round_number", "step"), [(1, 3), (2, 1), (2, 3)])
def test_run_resumes_in_the_interrupted_round(get_checkpoint, uninterrupted_run, tmp_path, round_number, step):
    def train_model(**settings):
        train_causal_model(get_checkpoint("tagged"), tmp_path, TWO_ROUND_ROWS, **TWO_ROUND_SETTINGS | settings)

    with pytest.raises(SimulatedKill):
        train_model(callbacks=[KillAtStep(step, round_number)])
    with pytest.raises(CheckpointError, match="unfinished run"):
        train_model()
    counter = RoundCounter()
    train_model(resume_from_checkpoint=True, callbacks=[counter])
    assert counter.round_count == 3 - round_number
    assert have_equal_weights(uninterrupted_run, tmp_path)
    assert have_equal_weights(f"{uninterrupted_run}/parts/tagger", tmp_path / "parts" / "tagger")
    fingerprints = load_model(tmp_path).fingerprints
    assert fingerprints == load_model(uninterrupted_run).fingerprints
    assert fingerprints.generated_text_hashes


@pytest.mark.slow
def test_lora_run_resumes_between_the_rounds(get_checkpoint, tmp_path):
    def train_model(name, **settings):
        settings = TWO_ROUND_SETTINGS | {"lora": True, "max_steps": 2} | settings
        return train_causal_model(get_checkpoint("tagged"), tmp_path / name, TWO_ROUND_ROWS, **settings)

    with pytest.raises(SimulatedKill):
        train_model("resumed", callbacks=[KillAtStep(1, round_number=2)])
    assert have_equal_weights(train_model("uninterrupted"), train_model("resumed", resume_from_checkpoint=True))


@pytest.mark.slow
def test_second_call_of_train_repeats_both_rounds(checkpoint_dir, tmp_path):
    class RunRecorder(TrainerCallback):
        def on_train_begin(self, args, state, control, optimizer, **kwargs):
            runs.append((args.num_train_epochs, len(trainer.train_rows) > len(TWO_ROUND_ROWS), len(optimizer.state)))

    runs = []
    settings = TWO_ROUND_SETTINGS | {"max_steps": 1, "save_strategy": "no", "num_train_epochs": 5}
    trainer = make_causal_trainer(checkpoint_dir, tmp_path, TWO_ROUND_ROWS, callbacks=[RunRecorder()], **settings)
    trainer.train()
    trainer.train()
    assert runs == [(5, False, 0), (2, True, 0)] * 2


def test_user_directory_named_first_round_is_kept(checkpoint_dir, tmp_path):
    (tmp_path / "first-round").mkdir()
    (tmp_path / "first-round" / "notes.txt").write_text("user file")
    with pytest.raises(CheckpointError, match="would delete"):
        train_causal_model(checkpoint_dir, tmp_path, TWO_ROUND_ROWS, overwrite_output_dir=True, **TWO_ROUND_SETTINGS)
    assert (tmp_path / "first-round" / "notes.txt").exists()


def test_self_training_requires_both_tasks(get_base_model, tmp_path):
    with pytest.raises(OptionError, match="requires both tasks"):
        make_causal_trainer(get_base_model(), tmp_path, make_toy_rows(10), unlabeled=["Hello"], tasks=["nlu"])


@pytest.mark.parametrize(("first_intent", "expected_round_count"), [("flight", 1), ("weather", 2)])
def test_first_round_is_skipped_only_for_the_same_labels(checkpoint_dir, tmp_path, first_intent, expected_round_count):
    rows = [CHECKPOINT_ROWS[0] | {"intent": first_intent}, *CHECKPOINT_ROWS[1:]]
    counter = RoundCounter()
    settings = {"unlabeled": UNSEEN_TEXTS[:1], "max_steps": 1, "no_tuning": True}
    make_causal_trainer(checkpoint_dir, tmp_path, rows, callbacks=[counter], **settings).train()
    assert counter.round_count == expected_round_count


def test_pseudo_labeled_rows_do_not_count_as_previous_training_data():
    rows = load_data(make_toy_rows(10)).rows
    generated_rows = [replace(row, generated=True) for row in (*UNSEEN_ROWS, *rows)]
    fingerprints = TrainingFingerprints.from_rows(rows) | TrainingFingerprints.from_rows(generated_rows)
    assert covers_previous_training_data(fingerprints, rows)
    assert not covers_previous_training_data(fingerprints, rows[:2])


def test_tagger_input_is_masked_only_in_the_second_round(get_checkpoint, tmp_path):
    counter = RoundCounter()
    settings = TWO_ROUND_SETTINGS | {"max_steps": 1, "save_strategy": "no"}
    trainer = make_causal_trainer(get_checkpoint("tagged"), tmp_path, TWO_ROUND_ROWS, callbacks=[counter], **settings)
    is_masked_by_round = {}

    def record_masking(module, args, kwargs):
        if module.training:  # The tagger trains before the round's `on_train_begin`.
            is_masked = kwargs["input_ids"].eq(trainer.tagger.config.mask_token_id).any().item()
            is_masked_by_round[counter.round_count + 1] = is_masked

    trainer.tagger.backbone.register_forward_pre_hook(record_masking, with_kwargs=True)
    trainer.train()
    assert is_masked_by_round == {1: False, 2: True}


@pytest.mark.slow
def test_validation_rows_do_not_affect_pseudo_labels_without_tuning(checkpoint_dir, tmp_path):
    def get_pseudo_labels(validation_rows):
        settings = TWO_ROUND_SETTINGS | {"max_steps": 1, "learning_rate": 0, "save_strategy": "no"}
        trainer = make_causal_trainer(
            checkpoint_dir, tmp_path, TWO_ROUND_ROWS, validation_rows, eval_strategy="no", **settings
        )
        trainer.train()
        return trainer.train_rows[len(TWO_ROUND_ROWS) :]

    mislabeled_rows = [{"text": f"Fly to Oslo {number}.", "intent": "weather"} for number in range(60)]
    assert get_pseudo_labels(mislabeled_rows) == get_pseudo_labels(None) != []
