"""Tiny marginal models that train in about a second."""

from dualft.training.marginal_arguments import MarginalTrainingArguments
from dualft.training.marginals import train_marginal

_SUBWORD_MODEL_CONFIG = {"embedding_size": 16, "hidden_size": 32, "dropout": 0.05}
TINY_MARGINAL_CONFIGS = {
    "rnn": _SUBWORD_MODEL_CONFIG,
    "masked": _SUBWORD_MODEL_CONFIG | {"intermediate_size": 32, "num_attention_heads": 2},
    "made": {"hidden_size": 64},
}
_TRAINING_SETTINGS = {
    "max_steps": 100,
    "learning_rate": 2e-2,
    "per_device_train_batch_size": 20,
    "disable_tqdm": True,
    "logging_strategy": "no",
    "use_cpu": True,
}


def train_tiny_marginal(kind, rows, validation=(), config_overrides=None, **settings):
    """Train and return a tiny marginal. `settings` are fields of `MarginalTrainingArguments`."""
    args = MarginalTrainingArguments(**(_TRAINING_SETTINGS | settings))
    config = dict(TINY_MARGINAL_CONFIGS.get(kind, {}))
    if config_overrides is not None:
        config.update(config_overrides)
    return train_marginal(kind, rows, validation, args, **config)
