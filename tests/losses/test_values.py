"""Each loss against manually computed values, on models that are probability tables."""

import math
from types import SimpleNamespace

import pytest
import torch

from dualft import Frame
from dualft.frames import Row
from dualft.losses.duality import DualityLoss
from dualft.losses.mutual_information import MutualInformationLoss
from dualft.losses.objective import Cycle, TrainingBatch, TrainingExample, TrainingObjective
from dualft.losses.reconstruction import ReconstructionLoss
from dualft.losses.reinforce import (
    PolicySamples,
    ReinforceLoss,
    ScorerReward,
    compute_metric_reward,
    compute_reconstruction_reward,
    compute_reinforce_loss,
)
from dualft.losses.supervised import SupervisedLoss
from dualft.protocols import SoftTargets


class TableModel:
    """P(target | source) as a nested dictionary. Instead of sampling, it enumerates all targets."""

    def __init__(self, table):
        self.table = table

    def score(self, pairs):
        return torch.tensor([self.table[source][target] for source, target in pairs]).log()

    def __call__(self, sources, targets=None, num_samples=0):
        if num_samples:
            pairs = []
            for source in sources:
                pairs += [(source, target) for target in self.table[source]]
        elif targets is None:
            pairs = [(source, max(self.table[source], key=self.table[source].get)) for source in sources]
        else:
            pairs = list(zip(sources, targets, strict=True))
        return SimpleNamespace(scores=self.score(pairs), outputs=[target for _, target in pairs])


class TableMarginal:
    """P(target) as a dictionary."""

    def __init__(self, table):
        self.table = table

    def score(self, pairs):
        return torch.tensor([self.table[target] for _, target in pairs]).log()


YES = Frame("yes")
NO = Frame("no")
NLU = TableModel({"aye": {YES: 0.8, NO: 0.2}, "nay": {YES: 0.6, NO: 0.4}})
NLG = TableModel({YES: {"aye": 0.7, "nay": 0.3}, NO: {"aye": 0.1, "nay": 0.9}})
TEXT_MARGINAL = TableMarginal({"aye": 0.25, "nay": 0.75})
FRAME_MARGINAL = TableMarginal({YES: 0.35, NO: 0.65})
ROWS = (Row("aye", YES), Row("nay", NO))


def compute_loss_terms(loss, rows=ROWS, start_fraction=0, **batch_fields):
    batch = TrainingBatch([TrainingExample(row, row, row.frame) for row in rows], **batch_fields)
    terms = TrainingObjective([(loss, start_fraction)])(NLU, NLG, batch)
    return {name: term.item() for name, term in terms.items()}


def approx_nll(*probabilities):
    """Match the negative log-likelihood of independent events with these probabilities."""
    return pytest.approx(-math.log(math.prod(probabilities)))


def compute_two_sample_loss(probability_ratio, reward_difference):
    """Return the REINFORCE loss of one sample each of two targets."""
    return -reward_difference * math.log(probability_ratio) / 2


def compute_mutual_information_bound(positive_logit, *negative_logits):
    def sigmoid(logit):
        return 1 / (1 + math.exp(-logit))

    return math.log(sigmoid(positive_logit)) + sum(math.log(1 - sigmoid(logit)) for logit in negative_logits) / 2


def test_supervised_loss_uses_labeled_rows_for_their_tasks_only():
    terms = compute_loss_terms(SupervisedLoss(), texts=["nay"])
    assert terms == {"nlu": approx_nll(0.8, 0.4), "nlg": approx_nll(0.7, 0.9)}
    terms = compute_loss_terms(SupervisedLoss(), [Row("aye", YES, "nlu"), Row("nay", NO), Row("nay", YES, "nlg")])
    assert terms == {"nlu": approx_nll(0.8, 0.4), "nlg": approx_nll(0.9, 0.3)}


def test_duality_loss_pairs_each_marginal_with_the_model_conditioned_on_it():
    log_ratios = [math.log(0.25 * 0.8 / (0.35 * 0.7)), math.log(0.75 * 0.4 / (0.65 * 0.9))]
    expected = {"duality": pytest.approx(3 * sum(log_ratio**2 for log_ratio in log_ratios))}
    loss = DualityLoss(TEXT_MARGINAL, FRAME_MARGINAL, weight=3)
    assert compute_loss_terms(loss, texts=["aye"]) == expected
    # The second call reads the marginals' scores from the cache.
    assert compute_loss_terms(loss, texts=["aye"]) == expected


def test_duality_loss_is_zero_for_two_factorizations_of_one_joint_distribution():
    joint = {("aye", YES): 0.1, ("nay", YES): 0.2, ("aye", NO): 0.3, ("nay", NO): 0.4}
    text_probs = {"aye": 0.4, "nay": 0.6}
    frame_probs = {YES: 0.3, NO: 0.7}
    nlu_scores = torch.tensor([probability / text_probs[text] for (text, _), probability in joint.items()]).log()
    nlg_scores = torch.tensor([probability / frame_probs[frame] for (_, frame), probability in joint.items()]).log()
    loss = DualityLoss(TableMarginal(text_probs), TableMarginal(frame_probs), weight=1)
    assert loss.compute_loss(list(joint), nlu_scores, nlg_scores) < 1e-10
    assert loss.compute_loss(list(joint), nlg_scores, nlu_scores) > 0.1


def test_reconstruction_loss_starts_from_predictions_and_needs_no_label():
    # Both texts parse as YES. YES generates "aye", and NO generates "nay".
    terms = compute_loss_terms(ReconstructionLoss(1))
    assert terms == {"dual_cycle": approx_nll(0.7, 0.3), "primal_cycle": approx_nll(0.8, 0.4)}
    terms = compute_loss_terms(ReconstructionLoss(2), [Row("aye", YES, "nlu")], texts=["nay"], frames=[NO])
    assert terms == {"dual_cycle": approx_nll(0.3, 0.3), "primal_cycle": approx_nll(0.4, 0.4)}


def test_objective_applies_a_loss_from_its_start_fraction():
    assert compute_loss_terms(ReconstructionLoss(1), start_fraction=0.3, progress=0.29) == {}
    assert len(compute_loss_terms(ReconstructionLoss(1), start_fraction=0.3, progress=0.3)) == 2


def test_reinforce_baseline_is_the_mean_reward_of_the_other_samples():
    log_probs = torch.tensor([[-1.0, -2.0, -4.0]])
    rewards = torch.tensor([[6.0, 3.0, 0.0]])
    expected = pytest.approx(-(4.5 * -1 + 0 * -2 - 4.5 * -4) / 3)
    assert compute_reinforce_loss(log_probs, rewards) == expected
    assert compute_reinforce_loss(log_probs, rewards + 100) == expected


@pytest.mark.parametrize(
    ("reward_function", "position", "nlu_samples", "nlg_samples"),
    [
        # The row is ("nay", NO). In the middle, the policies read "nay" and NO. At the end, they read "nay" and YES.
        # Each pair of numbers is the two samples' probability ratio and reward difference.
        (compute_reconstruction_reward, "middle", (0.6 / 0.4, math.log(0.3 / 0.9)), (0.1 / 0.9, math.log(0.2 / 0.4))),
        (compute_reconstruction_reward, "end", (0.6 / 0.4, math.log(0.3 / 0.9)), (0.7 / 0.3, math.log(0.8 / 0.6))),
        # A one-word match has no bigram: it scores 1 on ROUGE-1, ROUGE-L and effective-order BLEU, and 0 on ROUGE-2.
        (compute_metric_reward, "middle", (0.6 / 0.4, -1), (0.1 / 0.9, -0.75)),
        (compute_metric_reward, "end", (0.6 / 0.4, -1), (0.7 / 0.3, -0.75)),
        (
            ScorerReward({"nlu": FRAME_MARGINAL, "nlg": TEXT_MARGINAL}),
            "end",
            (0.6 / 0.4, math.log(0.35 / 0.65)),
            (0.7 / 0.3, math.log(0.25 / 0.75)),
        ),
    ],
)
def test_reinforce_loss_matches_expected_value(reward_function, position, nlu_samples, nlg_samples):
    loss = ReinforceLoss(reward_function, position, {"nlu": 2, "nlg": 5}, num_samples=2)
    expected = {
        "nlu_reinforce": 2 * compute_two_sample_loss(*nlu_samples),
        "nlg_reinforce": 5 * compute_two_sample_loss(*nlg_samples),
    }
    assert compute_loss_terms(loss, [Row("nay", NO)]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("position", "expected"), [("middle", {}), ("end", {"nlg_reinforce": compute_two_sample_loss(0.7 / 0.3, 0.75)})]
)
def test_metric_reward_applies_to_unpaired_text_only_at_the_end(position, expected):
    loss = ReinforceLoss(compute_metric_reward, position, {"nlu": 1, "nlg": 1}, num_samples=2)
    assert compute_loss_terms(loss, [Row("aye", YES, "nlu")], texts=["aye"]) == pytest.approx(expected)


def test_metric_reward_of_a_frame_is_its_f1():
    reference = Frame.parse("[a; x: One; y: 2;]")
    samples = [Frame.parse("[a; y: 2; x: one;]"), Frame.parse("[b; x: one;]")]
    rewards = compute_metric_reward(PolicySamples("nlu", samples, [], [reference] * 2, NLG))
    assert rewards.tolist() == pytest.approx([1, 0.4])


def test_metric_reward_of_a_sentence_is_the_mean_of_bleu_and_rouge():
    rewards = compute_metric_reward(PolicySamples("nlg", ["a b c d e", ""], [], ["a b c d f"] * 2, NLU))
    bleu = (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25
    assert rewards.tolist() == pytest.approx([(bleu + 4 / 5 + 3 / 4 + 4 / 5) / 4, 0])


@pytest.mark.parametrize(
    ("level", "first_row_logits"), [("word", [(2, 0, 2), (0.5, 1.5, 2)]), ("sentence", [(1.25, 0.75, 2)])]
)
def test_mutual_information_loss_matches_expected_value(level, first_row_logits):
    loss = MutualInformationLoss(hidden_size=2, vocab_size=2, level=level, weight=0.5)
    loss.critic.data = torch.tensor([[2.0, -1.0], [0.0, 3.0]])
    # The critic gives the two tokens the logits (2, -1), (0, 3) and (2, 2) under the three frame embeddings.
    frame_embeddings = torch.tensor([[1.0, 0], [0, 1], [1, 1]])
    weights = torch.tensor([[[1.0, 0], [0.5, 0.5]], [[0, 1], [9, 9]], [[1, 0], [9, 9]]])
    tokens = SoftTargets(weights, torch.tensor([[True, True], [True, False], [True, False]]))
    bound = sum(compute_mutual_information_bound(*logits) for logits in first_row_logits) / len(first_row_logits)
    bound += compute_mutual_information_bound(3, -1, 2) + compute_mutual_information_bound(2, 2, 0)
    assert loss.compute_loss(frame_embeddings, tokens).item() == pytest.approx(-0.5 * bound)

    # The primal cycle must use the generated distribution, and the dual cycle the real tokens.
    wrong_tokens = SoftTargets(weights.flip(2), tokens.mask)
    primal_output = SimpleNamespace(frame_embedding=frame_embeddings, distribution=tokens, target_one_hot=wrong_tokens)
    dual_output = SimpleNamespace(frame_embedding=frame_embeddings, distribution=wrong_tokens, target_one_hot=tokens)
    cycles = [
        Cycle("nlg", lambda *_: primal_output, NLU, [YES] * 3),
        Cycle("nlu", NLU, lambda *_: dual_output, ["aye"] * 3),
    ]
    assert [term.item() for _, term in loss(cycles)] == pytest.approx([-0.5 * bound] * 2)
