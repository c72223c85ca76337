"""The `dual-nlu` pipeline."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import pipeline

from dualft import Frame
from dualft.errors import InputError, OptionError
from tests.testing_utils import make_toy_rows

TEXTS = [row["text"] for row in make_toy_rows(20, seed=2)]


def test_prediction_has_the_documented_keys(nlu):
    # Without validation rows, the calibration prior lowers the confidence of a tagger that was trained on few rows.
    min_confidence = 0.6 if nlu.dual_model.has_tagger else 0.9
    high_confidence = pytest.approx(1, abs=1 - min_confidence)
    assert nlu("Fly to Las Vegas.") == {
        "text": "Fly to Las Vegas.",
        "intent": "flight",
        "confidence": high_confidence,
        "intent_confidence": high_confidence,
        "out_of_scope": False,
        "slots": [{"name": "to", "value": "Las Vegas", "start": 7, "end": 16, "confidence": high_confidence}],
        "frame": "[flight; to: Las Vegas;]",
    }


@pytest.mark.parametrize(
    ("text", "frame", "spans"),
    [
        ("Make it dark.", "[lights; state: off;]", [(None, None)]),
        ("Which area is it in?", "[request; area:;]", [(None, None)]),
        ("Wake me at 6:45.", "[alarm; time: 6:45;]", [(11, 15)]),
        ("A pizza with ham ham.", "[pizza; top: ham; top: ham;]", [(13, 16), (17, 20)]),
        ("Oslo forecast", "[weather; city: Oslo;]", [(0, 4)]),
        (" Fly  to\tNew\nYork.", "[flight; to: New\\nYork;]", [(9, 17)]),
        ("fly to oslo", "[flight; to: oslo;]", [(7, 11)]),
    ],
)
def test_prediction_has_frame_and_offsets_for_every_slot_type(nlu, family, text, frame, spans):
    if family == "multilabel" and len(spans) > 1:
        pytest.skip("a multilabel pair cannot predict a repeated value")
    prediction = nlu(text)
    assert prediction["frame"] == frame
    assert [(slot["start"], slot["end"]) for slot in prediction["slots"]] == spans


@pytest.fixture(scope="module")
def untrained_nlu(make_family_trainer, tmp_path_factory):
    """Return a pipeline with random weights, which explores everything that the decoding constraint allows."""
    rows = [*make_toy_rows(10), {"text": "Oslo", "frame": "[to@a#1: Oslo;]"}, {"text": "any", "frame": "[to:;]"}]
    trainer = make_family_trainer(tmp_path_factory.mktemp("random_weights"), rows)
    return pipeline("dual-nlu", model=trainer.model, tokenizer=trainer.processing_class)


TEXT_FRAGMENTS = st.sampled_from(
    [*"aB1 \n\t.;:[]\\)北京😀İß", "e\u0301", "👩‍👩‍👧", "<NLU>", "<EOS>", "; to:", "Oslo", "\x1c"]
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(TEXT_FRAGMENTS, max_size=10).map("".join).filter(str.strip))
def test_any_text_gives_valid_frames_whose_spans_match_the_text(untrained_nlu, text):
    alternatives = untrained_nlu(text, top_k=12)["alternatives"]
    for prediction in alternatives:
        frame = Frame.parse(prediction["frame"])
        untrained_nlu.schema.check(frame)
        assert frame == Frame.from_dict(prediction)
        spans = [slot for slot in prediction["slots"] if slot["start"] is not None]
        assert all(text[slot["start"] : slot["end"]] == slot["value"] for slot in spans)
        offsets = []
        for slot in spans:
            offsets += [slot["start"], slot["end"]]
        assert offsets == sorted(offsets)
    assert sum(prediction["confidence"] for prediction in alternatives) <= 1 + 1e-5


@pytest.mark.parametrize("num_beams", [1, 4])
def test_prediction_is_independent_of_the_batch(untrained_nlu, num_beams):
    texts = [*TEXTS, TEXTS[0], "Fly", "Fly to"]
    for batched, text in zip(untrained_nlu(texts, num_beams=num_beams, batch_size=7), texts, strict=True):
        unbatched = untrained_nlu(text, num_beams=num_beams)
        assert batched["frame"] == unbatched["frame"]
        assert math.log(batched["confidence"]) == pytest.approx(math.log(unbatched["confidence"]), abs=1e-4)


def test_top_k_and_batch_size_change_neither_the_prediction_nor_its_confidence(nlu):
    texts = [*TEXTS[:4], "Fly Rome dark", "Oslo pizza at 7", "qwe rty"]
    expected = nlu(texts)
    predictions = nlu(texts, top_k=5)
    assert [prediction.pop("alternatives")[0] for prediction in predictions] == predictions == expected
    for prediction, reference in zip(nlu(texts, batch_size=2), expected, strict=True):
        assert prediction["frame"] == reference["frame"]
        assert prediction["confidence"] == pytest.approx(reference["confidence"], abs=1e-3)


def test_collections_and_iterators_give_predictions_in_input_order(nlu):
    dataset = pytest.importorskip("datasets").Dataset.from_dict({"text": TEXTS})
    for inputs in (TEXTS, tuple(TEXTS), (text for text in TEXTS), dataset["text"], dataset):
        assert [prediction["text"] for prediction in nlu(inputs, batch_size=2)] == TEXTS
    assert nlu([]) == []


def test_pipeline_is_thread_safe(nlu):
    with ThreadPoolExecutor(4) as pool:
        predictions = list(pool.map(nlu, TEXTS))
    for prediction, text in zip(predictions, TEXTS, strict=True):
        expected = nlu(text)
        assert prediction["frame"] == expected["frame"]
        # The order of additions on a GPU is not deterministic.
        assert prediction["confidence"] == pytest.approx(expected["confidence"])


def test_top_k_adds_alternatives_and_threshold_adds_fallback(nlu, checkpoint_dir):
    prediction = nlu("Fly to Oslo.", top_k=3, threshold=0.5)
    confidences = [alternative["confidence"] for alternative in prediction["alternatives"]]
    assert confidences == sorted(confidences, reverse=True)
    assert len({alternative["frame"] for alternative in prediction["alternatives"]}) == 3
    assert "fallback" not in prediction
    assert pipeline("dual-nlu", model=checkpoint_dir, threshold=1.0)("Fly to Oslo.")["fallback"] is True


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (" \n", "empty"),
        (None, "must be text"),
        (b"Fly", "must be text"),
        ("\ud83d", "not valid"),
        ("x" * 10**7, "too long"),
        (["Fly", ""], "input 1: the utterance is empty"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_invalid_utterance_raises_input_error(nlu, text, message):
    with pytest.raises(InputError, match=message):
        nlu(text)


def test_only_a_tagger_parses_an_utterance_over_the_token_limit(nlu):
    text = "Fly " * 2000
    if nlu.dual_model.has_tagger:
        assert nlu(text)["text"] == text
    else:
        with pytest.raises(InputError, match=r"too long: 200\d tokens"):
            nlu(text)


@pytest.mark.parametrize(
    "options", [{"num_beams": 0}, {"top_k": 0}, {"threshold": 50}, {"batch_size": 0}, {"beams": 2}], ids=str
)
def test_invalid_option_raises_error_that_names_it(nlu, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        nlu("Fly to Oslo.", **options)
