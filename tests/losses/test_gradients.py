"""The gradients of the losses in real GRU pairs: which parameters they reach, and their values."""

import copy
from itertools import product

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from dualft import Frame, load_data
from dualft.errors import OptionError
from dualft.losses.mutual_information import MutualInformationLoss
from dualft.losses.objective import Cycle
from dualft.losses.reconstruction import ReconstructionLoss
from dualft.losses.reinforce import ReinforceLoss, compute_reconstruction_reward
from dualft.models.gru import GruConfig, GruPair
from dualft.models.tokenization_subword import EOS_TOKEN_ID
from tests.gru_utils import GRU_VARIANTS, NO_AUGMENTATION_SETTINGS, make_gru_trainer
from tests.testing_utils import make_toy_rows

ROWS = load_data(make_toy_rows(10)).rows
TEXTS = [row.text for row in ROWS]
FRAMES = [row.frame for row in ROWS]
SOURCES = {"nlu": TEXTS, "nlg": FRAMES}
REVERSE_TASKS = {"nlu": "nlg", "nlg": "nlu"}


@pytest.fixture(scope="module")
def gru_pairs(tmp_path_factory):
    """An untrained pair of each variant."""
    pairs = {}
    for variant, settings in GRU_VARIANTS.items():
        trainer = make_gru_trainer(tmp_path_factory.mktemp(variant), ROWS, **NO_AUGMENTATION_SETTINGS, **settings)
        pairs[variant] = trainer.model
    return pairs


def make_cycle(pair, task, joint="discrete", is_paired=True):
    reverse_task = REVERSE_TASKS[task]
    targets = SOURCES[reverse_task] if is_paired else None
    return Cycle(task, getattr(pair, task), getattr(pair, reverse_task), SOURCES[task], targets, joint)


def find_tasks_with_gradient(pair, loss, cycle):
    """Backpropagate `loss`, and return the tasks whose models receive a nonzero gradient."""
    pair.zero_grad()
    sum(term for _, term in loss([cycle])).backward()
    tasks = set()
    for name, parameter in pair.named_parameters():
        if parameter.grad is not None and parameter.grad.any():
            tasks.add(name.partition(".")[0])
    return tasks


@pytest.mark.parametrize("is_paired", [True, False])
@pytest.mark.parametrize("task", ["nlu", "nlg"])
@pytest.mark.parametrize(
    ("variant", "joint"),
    [
        ("tagger", "discrete"),
        ("multilabel", "discrete"),
        ("multilabel", "straight_through"),
        ("multilabel", "distribution"),
    ],
)
def test_reconstruction_gradient_crosses_only_soft_joints(gru_pairs, variant, joint, task, is_paired):
    pair = gru_pairs[variant]
    expected = {REVERSE_TASKS[task]} if joint == "discrete" else {"nlu", "nlg"}
    assert find_tasks_with_gradient(pair, ReconstructionLoss(1), make_cycle(pair, task, joint, is_paired)) == expected


@pytest.mark.parametrize("task", ["nlu", "nlg"])
def test_straight_through_joint_has_discrete_values_and_the_gradient_of_the_distribution(gru_pairs, task):
    pair = gru_pairs["multilabel"]
    straight_through_cycle = make_cycle(pair, task, "straight_through")
    hard_weights = straight_through_cycle.intermediate.weights
    soft_weights = make_cycle(pair, task, "distribution").intermediate.weights
    assert set(hard_weights.unique().tolist()) == {0, 1}
    assert ((soft_weights > 0) & (soft_weights < 1)).all()
    if task == "nlu":
        discrete_scores = make_cycle(pair, task).reconstruction_output.scores
        assert torch.allclose(straight_through_cycle.reconstruction_output.scores, discrete_scores)
    else:
        assert torch.equal(hard_weights.argmax(-1), soft_weights.argmax(-1))

    output_gradient = torch.randn_like(soft_weights)
    parameters = list(getattr(pair, task).parameters())
    torch.testing.assert_close(
        torch.autograd.grad(hard_weights, parameters, output_gradient),
        torch.autograd.grad(soft_weights, parameters, output_gradient),
    )


def test_parser_scores_one_hot_tokens_like_the_text(gru_pairs):
    pair = gru_pairs["multilabel"]
    one_hot_tokens = pair.nlg(FRAMES, TEXTS).target_one_hot
    torch.testing.assert_close(pair.nlu(one_hot_tokens, FRAMES).scores, pair.nlu(TEXTS, FRAMES).scores)


@pytest.mark.parametrize("task", ["nlu", "nlg"])
@pytest.mark.parametrize(
    ("variant", "joint", "position", "trained_models"),
    [
        ("multilabel", "distribution", "middle", "first"),
        ("multilabel", "distribution", "end", "both"),
        ("tagger", "discrete", "middle", "first"),
        ("thesis", "discrete", "end", "second"),
    ],
)
def test_reinforce_trains_the_policy_but_not_the_reward_model(
    gru_pairs, variant, joint, position, trained_models, task
):
    pair = gru_pairs[variant]
    loss = ReinforceLoss(compute_reconstruction_reward, position, {"nlu": 1, "nlg": 1}, num_samples=3)
    expected = {"first": {task}, "second": {REVERSE_TASKS[task]}, "both": {"nlu", "nlg"}}[trained_models]
    assert find_tasks_with_gradient(pair, loss, make_cycle(pair, task, joint)) == expected


@pytest.mark.parametrize(
    ("variant", "joint", "task"), [("tagger", "discrete", "nlg"), ("multilabel", "distribution", "nlu")]
)
def test_mutual_information_trains_the_critic_and_the_models_of_its_inputs(gru_pairs, variant, joint, task):
    pair = gru_pairs[variant]
    loss = MutualInformationLoss(pair.config.hidden_size, pair.vocabulary.size, "word", weight=1)
    torch.nn.init.normal_(loss.critic)
    assert find_tasks_with_gradient(pair, loss, make_cycle(pair, task, joint)) == {"nlg", task}
    assert loss.critic.grad.any()
    assert (pair.nlg.head.weight.grad is not None) == (task == "nlg")


@pytest.mark.parametrize("argument_name", ["text_joint", "frame_joint"])
def test_trainer_rejects_a_soft_joint_for_the_tagger_pair(tmp_path, argument_name):
    with pytest.raises(OptionError, match=f"`{argument_name}='distribution'` requires"):
        make_gru_trainer(tmp_path, ROWS, method="joint", **{argument_name: "distribution"})


@pytest.mark.parametrize("variant", GRU_VARIANTS)
def test_autocast_cache_does_not_change_gradients(tmp_path, variant):
    """Autocast caches a weight as it was first cast, even if that was under `no_grad`."""
    trainer = make_gru_trainer(
        tmp_path,
        ROWS,
        unlabeled=["Fly"],
        method=["dsl", "mi"],
        text_marginal="text_counts",
        frame_marginal="frame_counts",
        cycles_from=0,
        rewards_from=0,
        reward="reconstruction",
        teacher_forcing=0.9,
        **GRU_VARIANTS[variant],
    )
    model = trainer.model.train()
    batch = trainer.data_collator(list(trainer.train_dataset))["batch"]

    def compute_gradients(cache_enabled):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=cache_enabled):
            loss = sum(model(batch).values())
        return torch.autograd.grad(loss, list(model.parameters()))

    for actual, expected in zip(compute_gradients(True), compute_gradients(False), strict=True):
        assert (actual - expected).norm() <= 0.05 * expected.norm()


def test_large_copy_logits_do_not_overflow_in_float16(gru_pairs):
    model = copy.deepcopy(gru_pairs["tagger"].nlg)
    model.continuation_head.bias.data[:] = 30
    with torch.autocast("cpu", torch.float16):
        assert model(FRAMES, TEXTS).scores.isfinite().all()


@pytest.mark.parametrize(
    ("joint", "is_paired", "expects_targets"),
    [("distribution", True, True), ("distribution", False, False), ("discrete", True, False)],
)
def test_reward_at_the_end_receives_the_inputs_of_the_policy(gru_pairs, joint, is_paired, expects_targets):
    pair = gru_pairs["multilabel"]
    recorded_inputs = []

    def record_inputs(batch):
        recorded_inputs.extend(batch.inputs[::2])

    loss = ReinforceLoss(record_inputs, "end", {}, num_samples=2)
    list(loss([make_cycle(pair, "nlg", joint, is_paired)]))
    predictions = pair.nlg(FRAMES).outputs
    assert predictions != TEXTS
    assert recorded_inputs == (TEXTS if expects_targets else predictions)


def make_enumerable_pair(pair_type):
    """Return a pair whose generator produces at most two words, each "a" or "b"."""
    torch.manual_seed(0)
    config = GruConfig(
        pair=pair_type,
        pieces=["▁a", "▁b", "▁", "a", "b"],
        intents=["x", "y"],
        choices=[["on: yes"]],
        label_parts=["on", "at"],
        span_labels=["at"],
        embedding_size=4,
        hidden_size=8,
        usual_text=1,
        copy_values=True,
    )
    pair = GruPair(config)
    pair.nlg.head.bias.data[:] = -50
    pair.nlg.head.bias.data[[EOS_TOKEN_ID, *pair.vocabulary.encode_sentence("a b")]] = 0
    return pair


def enumerate_sentences(model, frame):
    """Return every sentence that `model` can sample, and its log-probability."""
    complete_sentences = ["", "a", "b"]
    truncated_sentences = [" ".join(words) for words in product("ab", repeat=2)]
    sentences = complete_sentences + truncated_sentences
    output = model([frame] * len(sentences), sentences)
    # Sampling stops after two words, so the probability of a two-word sentence excludes its EOS.
    eos_scores = output.distribution.weights[:, 2, EOS_TOKEN_ID].log()
    is_truncated = torch.arange(len(sentences)) >= len(complete_sentences)
    return sentences, output.scores - eos_scores.where(is_truncated, 0)


def enumerate_frames(model, text):
    """Return every frame that `model` can sample for the text "a b", and its log-probability."""
    span_options = [""] if model.config.pair == "multilabel" else ["", "at: a;", "at: b;", "at: a; at: b;", "at: a b;"]
    combinations = product("xy", span_options, ["", "on: yes;"])
    frames = [Frame.parse(f"[{intent}; {spans} {choice}]") for intent, spans, choice in combinations]
    return frames, model([text] * len(frames), frames).scores


@pytest.mark.parametrize("pair_type", ["multilabel", "tagger"])
@pytest.mark.parametrize(
    ("task", "source", "enumerate_targets"),
    [("nlg", Frame.parse("[x; at: a;]"), enumerate_sentences), ("nlu", "a b", enumerate_frames)],
)
def test_reinforce_gradient_estimates_the_gradient_of_the_expected_reward(pair_type, task, source, enumerate_targets):
    row_count = 2500
    pair = make_enumerable_pair(pair_type)
    model = getattr(pair, task)
    targets, scores = enumerate_targets(model, source)
    assert scores.exp().sum().item() == pytest.approx(1, abs=1e-5)
    # The rewards are far from zero, so an estimate without a baseline would be dominated by noise.
    rewards = 100 + torch.randn(len(targets))
    rewards_by_target = dict(zip(targets, rewards.tolist(), strict=True))

    def look_up_rewards(batch):
        return torch.tensor([rewards_by_target[sample] for sample in batch.samples])

    def compute_gradient(loss):
        return parameters_to_vector(torch.autograd.grad(loss, model.parameters(), materialize_grads=True))

    cycle = Cycle(task, model, getattr(pair, REVERSE_TASKS[task]), [source] * row_count)
    ((_, sampled_loss),) = ReinforceLoss(look_up_rewards, "middle", {task: 1}, num_samples=3)([cycle])
    exact_gradient = compute_gradient(-scores.exp() @ rewards)
    estimated_gradient = compute_gradient(sampled_loss / row_count)
    assert (estimated_gradient - exact_gradient).norm() < 0.12 * exact_gradient.norm()
