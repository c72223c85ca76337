"""Call options of every pipeline and of `DualReranker`."""

from dataclasses import fields

import numpy as np
import pytest
from transformers import pipeline

from dualft import DualReranker
from dualft.errors import OptionError
from dualft.inference.options import InferenceOptions
from dualft.pipelines.cooperative_generation import ContinuationOptions
from dualft.protocols import SearchOptions
from dualft.reranking.committee import Committee
from tests.reranking.fakes import make_table_scorers

NUMERIC_OPTIONS = {
    "num_beams": np.int64(3),
    "top_k": np.uint8(2),
    "batch_size": np.int32(4),
    "alpha": np.float32(0.5),
    "beta": np.int64(1),
    "threshold": np.float16(0.25),
    "temperature": np.float32(0.5),
    "seed": np.int64(7),
    "sentences": np.int16(2),
}
FRAMES = ["[flight; from: Oslo; to: Rome;]", "[weather; city: Qzx;]", "[alarm; time: 7; to: Oslo;]"]


@pytest.mark.parametrize("name", NUMERIC_OPTIONS)
def test_numeric_option_converts_numpy_scalars_and_rejects_booleans(name):
    value = NUMERIC_OPTIONS[name]
    options = ContinuationOptions(do_sample=np.True_, **{name: value})
    assert options.do_sample is True
    assert getattr(options, name) == value
    assert type(getattr(options, name)) in (int, float)
    for invalid_value in (True, False, np.True_, np.float32("nan"), "1"):
        with pytest.raises(OptionError, match=f"{name} must be"):
            ContinuationOptions(do_sample=True, **{name: invalid_value})


def test_none_selects_the_default_of_every_option():
    names = [field.name for field in fields(InferenceOptions)]
    assert InferenceOptions(**dict.fromkeys(names)) == InferenceOptions()


def test_pipelines_accept_numpy_scalars_and_reject_booleans(checkpoint_dir, nlg):
    nlu = pipeline("dual-nlu", model=checkpoint_dir, num_beams=np.int64(3), batch_size=np.int64(2))
    assert nlu("Fly to Oslo.", alpha=np.float32(0.5), top_k=np.int8(2)) == nlu("Fly to Oslo.", alpha=0.5, top_k=2)
    assert nlg(FRAMES[0], do_sample=np.True_, seed=np.int64(1)) == nlg(FRAMES[0], do_sample=True, seed=1)
    with pytest.raises(OptionError, match="num_beams"):
        nlu("Fly to Oslo.", num_beams=True)


def test_discriminator_weights_convert_numpy_scalars_and_reject_booleans():
    assert repr(Committee({"style": None}, {"style": np.float32(2)}).weights) == "{'style': 2.0}"
    for invalid_value in (True, np.True_):
        with pytest.raises(OptionError, match="weight of style"):
            Committee({"style": None}, {"style": invalid_value})


def test_reranker_accepts_numpy_scalars():
    reranker = DualReranker(*make_table_scorers(), alpha=np.float32(0.5), beta=np.int64(1), margin=np.int8(5))
    expected = DualReranker(*make_table_scorers(), alpha=0.5, beta=1, margin=5).propose(["x"], SearchOptions(3))
    assert reranker.propose(["x"], SearchOptions(np.int64(3))) == expected


@pytest.mark.parametrize("name", ["alpha", "beta", "margin"])
def test_reranker_rejects_boolean_weights(name):
    with pytest.raises(OptionError, match=name):
        DualReranker(*make_table_scorers(), **{name: True})


@pytest.mark.parametrize("name", ["num_beams", "batch_size", "margin", "coverage_penalty", "temperature", "seed"])
def test_reranker_rejects_boolean_search_options(name):
    with pytest.raises(OptionError, match=name):
        DualReranker(*make_table_scorers()).propose(["x"], SearchOptions(**{name: True}))


@pytest.mark.parametrize("options", [{}, {"num_beams": 1}, {"do_sample": True, "seed": 3}], ids=str)
def test_top_k_does_not_change_the_generated_text(nlg, options):
    predictions = nlg(FRAMES, top_k=7, **options)
    alternatives = [prediction.pop("alternatives") for prediction in predictions]
    assert [candidates[0] for candidates in alternatives] == predictions == nlg(FRAMES, **options)
    for candidates in alternatives:
        distinct_texts = {candidate["generated_text"] for candidate in candidates}
        assert len(distinct_texts) == len(candidates) > 1
