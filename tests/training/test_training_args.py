"""Each `TrainingArguments` field takes effect, or is refused by name, in every model family."""

import dataclasses
import warnings

import pytest
from transformers import TrainingArguments

from dualft import DualTrainingArguments, GruTrainingArguments, load_data
from dualft.errors import OptionError
from dualft.training.discriminators import DiscriminatorTrainingArguments
from dualft.training.marginal_arguments import MarginalTrainingArguments
from tests.gru_utils import make_gru_trainer
from tests.marginal_utils import train_tiny_marginal
from tests.testing_utils import make_causal_trainer, make_toy_rows
from tests.training.training_utils import flatten_parameters

ROWS = load_data(make_toy_rows(10)).rows
ARGUMENT_CLASSES = [
    DualTrainingArguments,
    GruTrainingArguments,
    MarginalTrainingArguments,
    DiscriminatorTrainingArguments,
]
ONE_STEP_SETTINGS = {"max_steps": 1, "warmup_steps": 0, "no_tuning": True, "save_strategy": "no"}
UNSUPPORTED_VALUES = {
    "bf16_full_eval": True,
    "fp16_full_eval": True,
    "eval_do_concat_batches": False,
    "eval_use_gather_object": True,
    "eval_accumulation_steps": 2,
    "include_for_metrics": ["loss"],
    "batch_eval_metrics": True,
    "label_names": ["intent"],
    "length_column_name": "size",
    "use_liger_kernel": True,
    "liger_kernel_config": {"rope": True},
    "use_cache": True,
    "neftune_noise_alpha": 5,
    "parallelism_config": object(),
    "enable_jit_checkpoint": True,
    "hub_always_push": True,
    "do_predict": True,
    "deepspeed": "zero.json",
}
INVALID_VALUES = {
    "adam_beta1": -0.1,
    "adam_beta2": 2,
    "adam_epsilon": 0,
    "weight_decay": -1,
    "learning_rate": float("nan"),
    "num_train_epochs": float("inf"),
    "max_steps": 0,
    "max_grad_norm": -1,
    "warmup_steps": -1,
    "label_smoothing_factor": 2,
    "logging_steps": -1,
    "eval_steps": -1,
    "save_steps": -1,
    "save_total_limit": -1,
    "seed": -1,
    "data_seed": -1,
    "dataloader_num_workers": -1,
    "dataloader_prefetch_factor": 0,
    "torch_compile_mode": "fast",
    "hub_strategy": "all_checkpoints",
    "train_sampling_strategy": "group_by_length",
    "fp16": True,
}
# The fields that are passed on to the Trainer, or that dualft implements. A new field must be reviewed and listed.
SUPPORTED_FIELDS = """
output_dir per_device_train_batch_size lr_scheduler_type lr_scheduler_kwargs optim optim_args optim_target_modules
gradient_accumulation_steps average_tokens_across_devices bf16 tf32 activation_checkpointing
activation_checkpointing_kwargs gradient_checkpointing gradient_checkpointing_kwargs torch_compile
torch_compile_backend torch_empty_cache_steps auto_find_batch_size logging_strategy logging_first_step log_on_each_node
logging_nan_inf_filter include_num_input_tokens_seen log_level log_level_replica disable_tqdm report_to run_name
project trackio_space_id trackio_bucket_id trackio_static_space_id eval_strategy eval_delay per_device_eval_batch_size
prediction_loss_only eval_on_start save_only_model save_strategy save_on_each_node push_to_hub hub_token
hub_private_repo hub_model_id hub_revision load_best_model_at_end metric_for_best_model greater_is_better
ignore_data_skip restore_callback_states_from_checkpoint full_determinism use_cpu accelerator_config
dataloader_drop_last dataloader_pin_memory dataloader_persistent_workers dataloader_multiprocessing_context
dataloader_in_order remove_unused_columns ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers
ddp_static_graph ddp_backend ddp_timeout fsdp fsdp_config debug skip_memory_metrics do_train do_eval
resume_from_checkpoint local_rank
"""


@pytest.fixture
def train_family(get_base_model, encoder_dir, tmp_path):
    """Return a function that trains a model of a family for one step, and returns the model."""

    def train_model(family, validation_rows=None, **settings):
        if family == "marginal":
            return train_tiny_marginal("rnn", ROWS, validation_rows or [], **{"max_steps": 1} | settings)
        if family == "gru":
            trainer = make_gru_trainer(tmp_path, ROWS, validation_rows, **ONE_STEP_SETTINGS | settings)
        else:
            tagger = encoder_dir if family == "tagger" else None
            trainer = make_causal_trainer(
                get_base_model(), tmp_path, ROWS, validation_rows, tagger=tagger, **ONE_STEP_SETTINGS | settings
            )
        trainer.train()
        return trainer.tagger if family == "tagger" else trainer.model

    return train_model


def test_every_field_is_reviewed():
    fields = {field.name for field in dataclasses.fields(TrainingArguments)}
    assert fields <= {*UNSUPPORTED_VALUES, *INVALID_VALUES, *SUPPORTED_FIELDS.split()}


@pytest.mark.parametrize("argument_class", ARGUMENT_CLASSES)
def test_unsupported_and_invalid_values_are_refused_by_name(argument_class):
    for name, value in (UNSUPPORTED_VALUES | INVALID_VALUES).items():
        with pytest.raises(OptionError, match=name):
            argument_class(use_cpu=True, **{name: value})


@pytest.mark.parametrize("argument_class", ARGUMENT_CLASSES[1:])
@pytest.mark.parametrize(
    "name", ["activation_checkpointing", "gradient_checkpointing", "include_num_input_tokens_seen"]
)
def test_small_models_refuse_transformer_fields(argument_class, name):
    with pytest.raises(OptionError, match=f"{name} is not supported"):
        argument_class(**{name: True})


@pytest.mark.parametrize("family", ["causal", "tagger", "gru", "marginal"])
@pytest.mark.parametrize(
    "settings",
    [
        {"lr_scheduler_type": "cosine_with_min_lr"},
        {"lr_scheduler_type": "reduce_lr_on_plateau"},
        {"optim_args": "no_equals_sign"},
        {"dataloader_persistent_workers": True},
        {"dataloader_drop_last": True, "per_device_train_batch_size": 64},
        {"eval_on_start": True},
        {"log_level": "loud"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_values_that_fail_in_the_trainer_are_refused_by_name(train_family, family, settings):
    with pytest.raises(OptionError, match=next(iter(settings))):
        train_family(family, **settings)


@pytest.mark.parametrize("family", ["causal", "tagger", "gru", "marginal"])
def test_supported_fields_train_without_deprecation_warnings(train_family, family):
    settings = {
        "max_steps": 2,
        "lr_scheduler_type": "reduce_lr_on_plateau",
        "eval_on_start": True,
        "prediction_loss_only": True,
        "torch_empty_cache_steps": 1,
        "remove_unused_columns": False,
        "gradient_accumulation_steps": 2,
        "optim": "adafactor",
        "activation_checkpointing": family in ("causal", "tagger"),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("error", FutureWarning)
        model = train_family(family, ROWS, **settings)
    assert flatten_parameters(model).isfinite().all()
    if family == "causal":
        assert model.is_activation_checkpointing


@pytest.mark.parametrize("family", ["causal", "tagger", "gru", "marginal"])
@pytest.mark.slow
def test_data_seed_and_optimizer_fields_change_the_weights(train_family, family):
    def train_weights(**settings):
        return flatten_parameters(train_family(family, **{"per_device_train_batch_size": 2} | settings))

    baseline = train_weights()
    assert baseline.equal(train_weights())
    changes = {"data_seed": 1, "weight_decay": 0.5, "optim": "sgd", "per_device_train_batch_size": 3}
    for name, value in changes.items():
        assert not baseline.equal(train_weights(**{name: value})), name


def test_prediction_loss_only_reports_only_the_loss(tmp_path):
    trainer = make_gru_trainer(tmp_path, ROWS, ROWS, prediction_loss_only=True, load_best_model_at_end=True)
    assert set(trainer.evaluate()) == {"eval_loss", "eval_runtime"}
    assert trainer.args.metric_for_best_model == "loss"


def test_undefined_metric_for_best_model_is_refused_before_training(tmp_path):
    rows = [{"text": "Hello.", "intent": "greet"}]
    with pytest.raises(OptionError, match=r"metric_for_best_model slot_f1 is undefined.*frame_accuracy"):
        make_gru_trainer(tmp_path, rows, rows, metric_for_best_model="slot_f1")


@pytest.mark.parametrize(
    "settings", [{"scheme": "x"}, {"tasks": ["x"]}, {"swap_values": 2}, {"num_train_epochs": 0}], ids=str
)
def test_invalid_causal_values_are_refused_by_name(settings):
    with pytest.raises(OptionError, match=next(iter(settings))):
        DualTrainingArguments(**settings)
