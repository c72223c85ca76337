import socket

import pytest

from dualft.errors import InputError
from dualft.frames import Frame, Schema, Slot, SlotSpec
from dualft.metrics import generation_scores, module_path


@pytest.fixture
def load_metric(tmp_path, tmp_path_factory, monkeypatch):
    import evaluate

    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the module used the network"))
    # All tests share this directory, because Python imports the package in it only once.
    monkeypatch.setattr(evaluate.config, "HF_MODULES_CACHE", tmp_path_factory.getbasetemp() / "evaluate-modules")
    return lambda name: evaluate.load(module_path(name), cache_dir=str(tmp_path))


def test_nlu_module_accepts_all_frame_formats(load_metric):
    metric = load_metric("dual_nlu")
    metric.add(prediction=None, reference="[a]")
    metric.add_batch(predictions=["[a; x: 1]"], references=[Frame.parse("[a; x: 1]")])
    prediction_with_wrong_offsets = {
        "intent": "a",
        "slots": [{"name": "x", "value": "1", "start": 4, "end": 5, "confidence": 0.5}],
    }
    scores = metric.compute(
        predictions=[prediction_with_wrong_offsets], references=[Frame("a", [Slot("x", "1", 0, 1)])], intervals=True
    )
    assert (scores["intent_accuracy"], scores["slot_f1"]) == pytest.approx((200 / 3, 50))
    assert scores["intervals"]["slot_f1"] == (0, 100)


def test_nlu_module_rejects_non_frame_inputs(load_metric):
    metric = load_metric("dual_nlu")
    with pytest.raises(InputError, match=r"references must contain .* not NoneType"):
        metric.compute(predictions=["[a]"], references=[None])
    with pytest.raises(InputError, match=r"predictions must contain .* not int"):
        metric.compute(predictions=[5], references=["[a]"])


def test_nlg_module_computes_overlap_scores_and_slot_error_rate(load_metric):
    metric = load_metric("dual_nlg")
    sentences = ["fly me to Rome", "fly me home"]
    references = [["fly me to Rome", "to Rome"], ["fly me to Oslo"]]
    frames = [Frame.parse("[to: Rome]"), Frame.parse("[to: Oslo]")]
    schema = Schema(slots={"to": SlotSpec(span=True)})
    scores = metric.compute(predictions=sentences, references=references, frames=frames, schema=schema)
    assert scores.items() >= {**generation_scores(sentences, references), "slot_error_rate": 50}.items()
    scores = metric.compute(predictions=sentences, references=sentences)
    assert (scores["bleu"], scores["slot_error_rate"]) == (100, None)


def test_nlg_module_accepts_mixed_reference_types(load_metric):
    metric = load_metric("dual_nlg")
    sentences = ["please fly me to Rome", "wake me up at seven"]
    for references in (
        [sentences[0], ["set an alarm for seven", sentences[1]]],
        [("a flight to Rome", sentences[0]), sentences[1]],
    ):
        batch_scores = metric.compute(predictions=sentences, references=references)
        assert (batch_scores["bleu"], batch_scores["chrf"]) == (100, 100)
        for sentence, reference in zip(sentences, references, strict=True):
            metric.add(prediction=sentence, reference=reference)
        assert metric.compute() == batch_scores
    for invalid_reference in (None, 5, [["nested"]]):
        with pytest.raises(InputError, match="references must contain strings"):
            metric.compute(predictions=sentences, references=[sentences[0], invalid_reference])
    with pytest.raises(InputError, match="predictions must contain strings, not list"):
        metric.compute(predictions=[sentences[0], [sentences[1]]], references=sentences)
