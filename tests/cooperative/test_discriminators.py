"""The discriminators, their loss and their committee weights, against values computed independently."""

import math

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer, pipeline

from dualft.checkpoint.pretrained import load_entailment_model
from dualft.errors import CheckpointError
from dualft.losses.ranking import compute_ranking_loss
from dualft.models.discriminators import DISCRIMINATOR_CLASSES, RepetitionDiscriminator
from dualft.reranking.committee import Committee
from dualft.training.discriminators import fit_committee_weights
from tests.prose_utils import PROSE_CONTEXT, save_tiny_nli_model

CONTINUATION = "Make it dark. Make it dark. Fly to Rome."
PAIRS = [(PROSE_CONTEXT, CONTINUATION), ("Hi.", "No."), (PROSE_CONTEXT * 9, "Let there be light.")]


class TargetScorer:
    """Scores each target by the keyword argument of that name."""

    def __init__(self, **scores):
        self.scores = scores

    def score(self, pairs):
        return torch.tensor([float(self.scores[target]) for _, target in pairs])


@pytest.fixture(scope="module")
def tokenizer(get_base_model):
    return AutoTokenizer.from_pretrained(get_base_model())


@pytest.fixture(scope="module")
def embeddings(get_base_model):
    return AutoModelForCausalLM.from_pretrained(get_base_model()).get_input_embeddings().weight


@pytest.fixture(params=DISCRIMINATOR_CLASSES)
def discriminator(request, embeddings, tokenizer):
    """An untrained discriminator of each class."""
    torch.manual_seed(0)
    return DISCRIMINATOR_CLASSES[request.param].from_embeddings(embeddings, tokenizer.backend_tokenizer).eval()


def test_score_is_unchanged_by_batching_and_reloading(discriminator, tmp_path):
    unbatched_scores = torch.cat([discriminator.score([pair]) for pair in PAIRS])
    assert len(set(unbatched_scores.tolist())) == len(PAIRS)
    assert_close(discriminator.score(PAIRS), unbatched_scores)
    discriminator.save_pretrained(tmp_path)
    assert_close(AutoModel.from_pretrained(tmp_path).score(PAIRS), unbatched_scores)


def test_prefix_scorer_matches_score(discriminator, tokenizer):
    token_ids = tuple(tokenizer(" " + CONTINUATION).input_ids)
    score_prefixes = discriminator.create_prefix_scorer(["Hi.", PROSE_CONTEXT])
    for length in range(1, len(token_ids) + 1):
        prefix = token_ids[:length]
        sibling_prefix = (*prefix[:-1], 5)
        scores = score_prefixes([(0, prefix), (1, sibling_prefix), (1, prefix)])
    assert scores[-1] == pytest.approx(discriminator.score([(PROSE_CONTEXT, CONTINUATION)]).item(), abs=1e-4)


def test_only_style_ignores_the_context(discriminator):
    score = discriminator.score([(PROSE_CONTEXT, CONTINUATION)]).item()
    other_context_score = discriminator.score([("Fly to Rome.", CONTINUATION)]).item()
    assert math.isclose(other_context_score, score, abs_tol=1e-6) == (discriminator.component_name == "style")


def test_only_repetition_depends_on_similarities_alone(discriminator):
    score = discriminator.score([(PROSE_CONTEXT, CONTINUATION)]).item()
    # Negation changes every embedding, but no cosine similarity.
    discriminator.embedding_matrix.neg_()
    negated_score = discriminator.score([(PROSE_CONTEXT, CONTINUATION)]).item()
    assert math.isclose(negated_score, score, abs_tol=1e-6) == (discriminator.component_name == "repetition")


@pytest.mark.parametrize("seed", range(5))
def test_repetition_score_decreases_with_more_repetition(embeddings, tokenizer, seed):
    texts = [
        "Fly to Oslo. Fly to Oslo. Fly to Oslo.",
        "Fly to Oslo. Fly to Oslo. Make it dark.",
        "Fly to Oslo. Make it dark. Wake me at noon",
    ]
    prefix_length = 12
    torch.manual_seed(seed)
    discriminator = RepetitionDiscriminator.from_embeddings(embeddings, tokenizer.backend_tokenizer)
    prefix_scores, _ = discriminator([("Hi", text) for text in texts])
    two_repeats, one_repeat, no_repeat = prefix_scores[:, prefix_length - 1]
    assert two_repeats < one_repeat < no_repeat


def test_ranking_loss_compares_shared_prefixes_or_whole_targets():
    def score_prefixes(pairs):
        assert pairs == [("x", "real"), ("x", "fake")]
        return torch.tensor([[1.0, 3.0, 7.0], [2.0, 1.0, 99.0]]), torch.tensor([3, 2])

    triples = [("x", "real", "fake")]
    prefix_loss = compute_ranking_loss(score_prefixes, triples, False).item()
    whole_target_loss = compute_ranking_loss(score_prefixes, triples, True).item()
    assert prefix_loss == pytest.approx((math.log1p(math.exp(1)) + math.log1p(math.exp(-2))) / 2, rel=1e-4)
    assert whole_target_loss == pytest.approx(math.log1p(math.exp(-6)), rel=1e-4)


def test_fit_committee_weights_equalizes_human_and_machine_scores():
    def build_triples(committee, pairs):
        return [(context, text, "machine") for context, text in pairs]

    def fit_weights(new_member):
        language_model = TargetScorer(human=-32, machine=-2)
        committee = Committee({"new": new_member, "fixed": TargetScorer(human=1, machine=0)}, {"fixed": 2})
        return fit_committee_weights(language_model, committee, build_triples, [("x", "human")], 60, 1).weights

    # The difference between the scores is -30 + 2 * 1 + 7 * 4 = 0.
    assert fit_weights(TargetScorer(human=3, machine=-1)) == pytest.approx({"new": 7, "fixed": 2}, abs=0.1)
    assert fit_weights(TargetScorer(human=0, machine=1)) == {"new": 0, "fixed": 2}


def test_entailment_score_is_the_minimum_neutral_probability_of_the_last_sentence(nli_model_dir):
    classifier = pipeline("text-classification", model=nli_model_dir, top_k=None)
    premises = ["Fly to Oslo.", "Make it dark.", "No."]
    neutral_probabilities = []
    for premise in premises:
        predictions = classifier({"text": premise, "text_pair": "Wake me."})
        probabilities = {prediction["label"]: prediction["score"] for prediction in predictions}
        neutral_probabilities.append(probabilities["NEUTRAL"])
    assert max(neutral_probabilities) - min(neutral_probabilities) > 0.01

    single_premise_pairs = [(premise, "Wake me.") for premise in premises]
    pairs = [("Fly to Oslo. Make it dark.", "No. Wake me."), *single_premise_pairs, ("No.", "")]
    expected_scores = [min(neutral_probabilities), *neutral_probabilities, 1]
    assert load_entailment_model(nli_model_dir).score(pairs).tolist() == pytest.approx(expected_scores, abs=1e-4)


def test_entailment_model_without_a_neutral_label_is_rejected(tmp_path):
    with pytest.raises(CheckpointError, match=r"label named neutral.* has sad, glad"):
        load_entailment_model(save_tiny_nli_model(tmp_path, ("sad", "glad")))


def test_committee_sums_entailment_scores_over_finished_sentences(nli_model_dir):
    tokens = ["Wake me.", " Fly", " to Oslo.", " No"]

    def decode(token_ids):
        return "".join(tokens[token_id] for token_id in token_ids)

    entailment = load_entailment_model(nli_model_dir)
    score_prefixes = Committee({"entailment": entailment}, {"entailment": 2}).build_prefix_scorer(["Hi."], decode)
    scores = []
    for length in range(1, len(tokens) + 1):
        scores.extend(score_prefixes([(0, tuple(range(length)))]))
    first, second = entailment.score([("Hi.", "Wake me."), ("Hi.", "Wake me. Fly to Oslo.")]).tolist()
    assert scores == pytest.approx([0, 2 * first, 2 * first, 2 * (first + second)], abs=1e-4)
