"""Pickling and deep-copying models that are wide enough to use the prepacked kernels, which cannot be pickled."""

import copy
import pickle

import pytest
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, pipeline

from dualft.models.discriminators.modeling_entailment import EntailmentScorer
from tests.testing_utils import make_causal_trainer, make_toy_rows, save_tiny_causal_lm, save_tiny_encoder

WIDE_MODEL_SETTINGS = {"hidden_size": 256, "num_hidden_layers": 1}


def make_copies(value):
    return [pickle.loads(pickle.dumps(value)), copy.deepcopy(value)]


@pytest.mark.slow
def test_wide_pipeline_with_tagger_can_be_copied_after_use(tmp_path):
    base_model_directory = save_tiny_causal_lm(tmp_path / "base", **WIDE_MODEL_SETTINGS)
    encoder_directory = save_tiny_encoder(tmp_path / "encoder", **WIDE_MODEL_SETTINGS)
    trainer = make_causal_trainer(
        base_model_directory,
        tmp_path / "model",
        make_toy_rows(10),
        tagger=encoder_directory,
        tagger_epochs=1,
        max_steps=1,
    )
    trainer.train()
    trainer.save_model()
    nlu_pipeline = pipeline("dual-nlu", model=tmp_path / "model")
    expected = nlu_pipeline("Fly to Oslo.")
    for duplicate in make_copies(nlu_pipeline):
        assert duplicate("Fly to Oslo.") == expected


def test_wide_entailment_scorer_can_be_copied_after_use(tmp_path):
    directory = save_tiny_encoder(tmp_path, **WIDE_MODEL_SETTINGS)
    config = AutoConfig.from_pretrained(directory, id2label={0: "entailment", 1: "neutral"})
    model = AutoModelForSequenceClassification.from_config(config)
    scorer = EntailmentScorer(model, AutoTokenizer.from_pretrained(directory))
    pairs = [("Fly to Oslo.", "Make it dark.")]
    expected = scorer.score(pairs)
    for duplicate in make_copies(scorer):
        assert torch.equal(duplicate.score(pairs), expected)
