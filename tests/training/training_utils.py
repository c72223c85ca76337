"""Callbacks that interrupt a run, and reference computations for the trainers' losses."""

import torch
from safetensors.torch import load_file
from transformers import TrainerCallback


class SimulatedKill(BaseException):
    """Not an `Exception`, so that no handler can save anything on the way out."""


class RoundCounter(TrainerCallback):
    def __init__(self):
        self.round_count = 0

    def on_train_begin(self, *args, **kwargs):
        self.round_count += 1


class KillAtStep(RoundCounter):
    def __init__(self, step, round_number=1):
        super().__init__()
        self.step = step
        self.round_number = round_number

    def on_step_begin(self, args, state, control, **kwargs):
        if self.round_count == self.round_number and state.global_step == self.step:
            raise SimulatedKill


def load_weights(directory):
    return load_file(f"{directory}/model.safetensors")


def have_equal_weights(first_directory, second_directory):
    first_weights = load_weights(first_directory)
    second_weights = load_weights(second_directory)
    return all(weight.equal(second_weights[name]) for name, weight in first_weights.items())


def flatten_parameters(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def count_label_tokens(examples):
    return sum(len(example.tokens) - example.first_label_index for example in examples)


def compute_reference_loss(model, examples):
    """Return the mean cross-entropy per label token, one sequence at a time and with the full softmax."""
    total_loss = 0
    for token_ids, first_label_index in examples:
        input_ids = torch.tensor([token_ids])
        log_probabilities = model(input_ids=input_ids).logits[0, :-1].log_softmax(-1)
        total_loss -= log_probabilities.gather(1, input_ids[0, 1:, None])[first_label_index - 1 :].sum()
    return total_loss / count_label_tokens(examples)


def compute_gradient(model, loss):
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, parameters)])


def compute_duality_gaps(model, count_models, rows):
    """Return log P(text) P(frame | text) - log P(frame) P(text | frame) for each row."""
    nlu_pairs = [(row.text, row.frame) for row in rows]
    nlg_pairs = [(row.frame, row.text) for row in rows]
    joint_through_nlu = count_models["text_counts"].score(nlg_pairs) + model.nlu.score(nlu_pairs)
    joint_through_nlg = count_models["frame_counts"].score(nlu_pairs) + model.nlg.score(nlg_pairs)
    return joint_through_nlu - joint_through_nlg
