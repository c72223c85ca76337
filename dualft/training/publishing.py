"""The Hub repository of a training run, and the metadata that a caller adds to its model card."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitInfo, ModelCard
from transformers import TrainingArguments

from dualft.checkpoint.hub import push_checkpoint
from dualft.checkpoint.model_card import add_tags, revise_card
from dualft.errors import DualftError
from dualft.models.repository import prepare_repository

type OptionalNames = str | Sequence[str] | None


def get_repository_name(args: TrainingArguments) -> str:
    """Return `hub_model_id` or, as the Trainer does by default, the name of the output directory."""
    return args.hub_model_id or Path(args.output_dir).absolute().name


def prepare_run_repository(args: TrainingArguments, token: str | None = None, private: bool | None = None) -> str:
    """Create or check the run's repository and revision, and return the repository's id."""
    return prepare_repository(
        get_repository_name(args),
        private=args.hub_private_repo if private is None else private,
        token=token or args.hub_token,
        revision=args.hub_revision,
    )


def push_run_directory(
    directory: Path,
    repo_id: str,
    args: TrainingArguments,
    tags: OptionalNames,
    commit_message: str | None = None,
    token: str | None = None,
    revision: str | None = None,
    private: bool | None = None,
) -> CommitInfo:
    """Upload the model in `directory`. The options that are `None` default to the `hub_*` fields of `args`."""
    try:
        return push_checkpoint(
            directory,
            repo_id,
            private=args.hub_private_repo if private is None else private,
            token=token or args.hub_token,
            revision=revision or args.hub_revision,
            commit_message=commit_message,
            tags=_convert_to_list(tags),
        )
    except DualftError as error:
        raise DualftError(
            f"{str(error).rstrip('.')}. The model is saved in {directory}; repeat the push with `dualft push`."
        ) from error


def _convert_to_list(names: OptionalNames) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(names)


@dataclass(frozen=True)
class CardMetadata:
    """The keyword arguments of `Trainer.create_model_card`.

    `tasks`, `dataset` and `dataset_args` label the entries of a `model-index`, which dualft's card does not have.
    """

    language: OptionalNames = None
    license: str | None = None
    tags: OptionalNames = None
    model_name: str | None = None
    finetuned_from: str | None = None
    tasks: OptionalNames = None
    dataset_tags: OptionalNames = None
    dataset: OptionalNames = None
    dataset_args: OptionalNames = None

    def apply_to_card(self, card: str) -> str:
        """Return `card` with this metadata in its YAML header."""
        header_fields = {
            "language": _convert_to_list(self.language),
            "license": self.license,
            "model_name": self.model_name,
            "base_model": self.finetuned_from,
            "datasets": _convert_to_list(self.dataset_tags),
        }
        if any(header_fields.values()):
            parsed_card = ModelCard(card)
            for key, value in header_fields.items():
                if value:
                    parsed_card.data[key] = value
            card = revise_card(card, str(parsed_card))
        return add_tags(card, _convert_to_list(self.tags))
