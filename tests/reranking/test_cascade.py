"""The cascade's arithmetic and model calls, with scorers that look up their scores in tables."""

import math
from dataclasses import replace

import numpy as np
import pytest

from dualft.errors import OptionError
from dualft.frames import Frame, Row, Schema
from dualft.inference.builders import build_nlu_inference
from dualft.inference.components import InferenceComponents
from dualft.inference.options import InferenceOptions
from dualft.inference.tuned_settings import CascadeSettings, RerankingSettings, TunedSettings
from dualft.protocols import Candidate, SearchOptions, UtteranceEncoding
from dualft.reranking.cascade import MAX_VERIFIED_CHARACTERS, PRIOR_MARGIN, CascadeParser, CascadeWeights
from dualft.training.tuning import tune_inference_settings
from tests.reranking.fakes import FRAME_A, FRAME_B, FRAME_C, TableScorer

ENCODING = UtteranceEncoding({"a": -0.1, "b": -3.0, "c": -4.0}, np.ones(2))
SCHEMA = Schema.from_dict({"intents": ["a", "b", "c"], "slots": {}})


class GapDrafter:
    """Drafts frames a, b and c. The first word of an utterance is the lead of a over b. It has no `score`."""

    def check(self, source):
        pass

    def propose(self, sources, options):
        beams = []
        for text in sources:
            gaps = {FRAME_A: 0, FRAME_B: float(text.split()[0]), FRAME_C: 9}
            beam = [
                Candidate(frame, -1 - gap, encoding=ENCODING) for frame, gap in gaps.items() if gap <= options.margin
            ]
            beams.append(beam[: options.num_beams])
        return beams


class WordVerifier:
    """In each direction, prefers by `strength` the intent that an utterance's second or third word names."""

    def __init__(self, strength=8):
        self.strength = strength
        self.calls = []

    def score_shortlists(self, texts, shortlists, *, forward, backward):
        self.calls.append((list(texts), forward, backward))
        results = []
        for text, frames in zip(texts, shortlists, strict=True):
            scores = np.zeros((2, len(frames)))
            for row, is_requested in enumerate([forward, backward]):
                if is_requested:
                    scores[row] = [0 if frame.intent == text.split()[row + 1] else -self.strength for frame in frames]
            results.append(scores)
        return results


def make_cascade(**fields):
    return CascadeParser(GapDrafter(), TableScorer({FRAME_C: -1}), WordVerifier(), **fields)


def make_model(settings=None, nlg=None):
    tuned_settings = TunedSettings(nlu=settings or RerankingSettings("frame_counts"), uses_counts=False)
    return InferenceComponents(make_cascade(), nlg, SCHEMA, tuned_settings=tuned_settings, has_tagger=True)


def test_only_ambiguous_utterances_are_verified_in_one_call():
    cascade = make_cascade(margin=2)
    texts = ["3 b b", "1 b b", "2 b b", "0.5 a a", "1 b b " + "x" * MAX_VERIFIED_CHARACTERS]
    beams = cascade.propose(texts, SearchOptions(num_beams=3))
    assert cascade.verifier.calls == [(["1 b b", "0.5 a a"], True, False)]
    assert [beam[0].target.intent for beam in beams] == list("abaaa")
    assert [beam[0].verified for beam in beams] == [False, True, False, True, False]
    for beam in beams:
        assert [candidate.encoding for candidate in beam] == [ENCODING] * 3


def test_scores_follow_the_formula_and_keep_the_total_probability():
    cascade = make_cascade(
        weights=CascadeWeights(tagger_weight=0.7, alpha=0.6, beta=0.5, uses_generator=True),
        has_generator=True,
        template_counts=TableScorer({FRAME_A: -5, FRAME_B: -2}),
        marginal=TableScorer({FRAME_A: -1, FRAME_B: -4}),
    )
    (beam,) = cascade.propose(["1 b a"], SearchOptions(num_beams=3))
    scores = {candidate.target: candidate.score for candidate in beam}
    score_a = 0.6 * (0.7 * -1 + 0.3 * -8) + 0.4 * ((0 - 5) / 2 + 0.5 * -1)
    score_b = 0.6 * (0.7 * -2 + 0.3 * 0) + 0.4 * ((-8 - 2) / 2 + 0.5 * -4)
    assert scores[FRAME_A] - scores[FRAME_B] == pytest.approx(score_a - score_b)
    assert math.exp(scores[FRAME_A]) + math.exp(scores[FRAME_B]) == pytest.approx(math.exp(-1) + math.exp(-2))
    assert scores[FRAME_C] == -10


def test_count_models_rescore_without_the_causal_lm():
    marginal = TableScorer({})
    weights = CascadeWeights(tagger_weight=1, alpha=0.5, beta=0)
    cascade = make_cascade(weights=weights, template_counts=TableScorer({FRAME_A: -5, FRAME_B: -2}), marginal=marginal)
    ((best,),) = cascade.propose(["1 a a"], SearchOptions())
    assert (best.target, best.verified) == (FRAME_B, False)
    assert cascade.verifier.calls == marginal.calls == []


TUNED_ON = RerankingSettings("frame_counts", alpha=1, rerank=True, cascade=CascadeSettings(1.0, 0.5, False))
TUNED_OFF = replace(TUNED_ON, rerank=False, cascade=CascadeSettings(0.0, 1.0, False))


@pytest.mark.parametrize(
    ("settings", "options", "expected_intents"),
    [
        (None, {}, "bba"),
        (TUNED_ON, {}, "baa"),
        (TUNED_ON, {"top_k": 3}, "baa"),
        (TUNED_ON, {"rerank": True}, "bbb"),
        (TUNED_ON, {"rerank": False}, "aaa"),
        (TUNED_ON, {"num_beams": 1}, "aaa"),
        (TUNED_ON, {"num_beams": 1, "top_k": 3}, "aaa"),
        (TUNED_ON, {"unchecked": True, "rerank": False}, "ccc"),
        (TUNED_OFF, {}, "aaa"),
        (TUNED_OFF, {"rerank": True}, "bbb"),
    ],
)
def test_options_select_the_utterances_to_verify(settings, options, expected_intents):
    beams = build_nlu_inference(make_model(settings), InferenceOptions(**options))(["0.5 b b", "1.5 b b", "3 b b"])
    assert "".join(beam[0].target.intent for beam in beams) == expected_intents


def test_explicit_alpha_uses_the_generator_and_requires_a_backward_model():
    ((best, _),) = build_nlu_inference(make_model(TUNED_OFF, "generator"), InferenceOptions(alpha=0.5))(["1 a b"])
    assert best.target == FRAME_B
    with pytest.raises(OptionError, match="other direction"):
        build_nlu_inference(make_model(), InferenceOptions(alpha=0.5))


def tune(row_counts, nlg=None):
    """Tune on rows with the given counts by (text, intent), and return the model with its reloaded settings."""
    rows = []
    for (text, intent), count in row_counts.items():
        rows += [Row(text, Frame(intent), task="nlu")] * count
    model = make_model(nlg=nlg)
    settings = TunedSettings.from_dict(tune_inference_settings(model, rows).to_dict())
    model = replace(model, tuned_settings=settings)
    best_parses = [beam[0] for beam in build_nlu_inference(model, InferenceOptions())([row.text for row in rows])]
    correct_count = sum(parse.target == row.frame for parse, row in zip(best_parses, rows, strict=True))
    assert settings.nlu.reranked_score == pytest.approx(100 * correct_count / len(rows), abs=0.01)
    verified_count = sum(parse.verified for parse in best_parses)
    assert settings.nlu.cascade.verified_share == pytest.approx(100 * verified_count / len(rows), abs=0.01)
    return settings.nlu


def test_tuning_selects_the_smallest_margin_and_cheapest_terms_that_keep_the_gain():
    settings = tune({("0.7 b b", "b"): 30, ("1.2 a a", "a"): 200, ("8 a a", "a"): 70}, nlg=TableScorer({}))
    assert (settings.cascade.margin, settings.cascade.uses_generator) == (1.0, False)
    assert (settings.baseline_score, settings.reranked_score) == (90, 100)
    assert "verifies 10%" in settings.format_summary()


def test_tuning_widens_the_margin_and_adds_the_generator_if_they_gain():
    settings = tune({("2.5 c b", "b"): 30, ("8 a a", "a"): 70}, nlg=TableScorer({}))
    assert (settings.cascade.margin, settings.cascade.uses_generator, settings.reranked_score) == (3.0, True, 100)


def test_tuning_stops_verification_that_harms():
    settings = tune({("0.1 b b", "a"): 30, ("8 a a", "a"): 70})
    assert (settings.cascade.verified_share, settings.reranked_score) == (0, 100)


@pytest.mark.parametrize("outlier", [("2.5 b b", "b"), ("0.1 b b", "a")])
def test_one_of_thirty_rows_does_not_move_the_priors(outlier):
    settings = tune({outlier: 1, ("1 a a", "a"): 8, ("8 a a", "a"): 21})
    assert (settings.cascade.margin, settings.get_cascade_weights()) == (PRIOR_MARGIN, CascadeWeights())
