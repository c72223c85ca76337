"""The sampled softmax against the full softmax."""

import pytest
import torch
from transformers import pipeline

from tests.testing_utils import compute_frame_accuracy, make_causal_trainer, make_toy_rows, train_causal_model
from tests.training.training_utils import compute_gradient, compute_reference_loss

ROWS = make_toy_rows(20)


def generate_step_losses(trainer, examples, step_count):
    """Yield the loss of one batch at each step of a run. Each step draws another sample of the vocabulary."""
    batch = trainer.data_collator(examples)
    trainer.model.eval()
    trainer.state.max_steps = step_count
    for step in range(step_count):
        trainer.state.global_step = step
        yield trainer.compute_loss(trainer.model, batch)


@pytest.mark.parametrize("family", ["gpt2", "phi", "gemma2"])
@torch.no_grad()
def test_denominator_is_unbiased(get_base_model, tmp_path, family):
    trainer = make_causal_trainer(get_base_model(family), tmp_path, ROWS, sampled_tokens=40)
    example = trainer.train_dataset[0]
    examples = [example._replace(first_label_index=len(example.tokens) - 1)]
    # With a single label, exp(loss) is proportional to the softmax denominator.
    denominators = torch.stack(list(generate_step_losses(trainer, examples, 200))).exp()
    assert denominators.std() > 0.01 * denominators.mean()
    expected_denominator = compute_reference_loss(trainer.model, examples).exp()
    assert denominators.mean().item() == pytest.approx(expected_denominator.item(), rel=0.02)


@pytest.mark.slow
def test_mean_gradient_approximates_that_of_the_full_softmax(get_base_model, tmp_path):
    trainer = make_causal_trainer(get_base_model(), tmp_path, ROWS, sampled_tokens=100)
    examples = list(trainer.train_dataset)[::3]
    step_count = 150
    losses = generate_step_losses(trainer, examples, step_count)
    mean_gradient = sum(compute_gradient(trainer.model, loss) for loss in losses) / step_count
    expected_gradient = compute_gradient(trainer.model, compute_reference_loss(trainer.model, examples))
    assert 0 < (mean_gradient - expected_gradient).norm() < 0.08 * expected_gradient.norm()


@pytest.mark.parametrize("settings", [{"sampled_tokens": 0}, {"sampled_tokens": 40, "label_smoothing_factor": 1e-9}])
def test_full_softmax_is_used_on_request_and_for_label_smoothing(get_base_model, tmp_path, settings):
    trainer = make_causal_trainer(get_base_model(), tmp_path, ROWS, **settings)
    examples = list(trainer.train_dataset)
    [loss] = generate_step_losses(trainer, examples, 1)
    assert loss.item() == pytest.approx(compute_reference_loss(trainer.model, examples).item(), rel=1e-5)


@pytest.mark.slow
def test_model_learns_both_directions_with_sampled_softmax(get_base_model, tmp_path):
    settings = {"num_train_epochs": 25, "sampled_tokens": 60, "no_tuning": True}
    train_causal_model(get_base_model(), tmp_path, make_toy_rows(400), **settings)
    assert compute_frame_accuracy(pipeline("dual-nlu", model=tmp_path), make_toy_rows(50, seed=1)) > 0.8
    assert pipeline("dual-nlg", model=tmp_path)("[lights; state: off;]")["generated_text"] == "Make it dark."
