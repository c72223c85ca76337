"""`CheckpointingTrainer`: the step checkpoints, the saved model and the Hub repository of a run."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo
from transformers import PreTrainedModel

from dualft.checkpoint.atomic_save import check_no_existing_model, wrap_write_errors
from dualft.checkpoint.hub import DEFAULT_COMMIT_MESSAGE
from dualft.checkpoint.layout import MODEL_CARD_FILE
from dualft.checkpoint.modeling_dual import DualModel
from dualft.checkpoint.saving import merge_adapter
from dualft.training.base_dual_training_args import BaseDualTrainingArguments
from dualft.training.base_trainer import BaseTrainer
from dualft.training.publishing import CardMetadata, get_repository_name, prepare_run_repository, push_run_directory
from dualft.training.run_directory import (
    RunDescription,
    begin_checkpoint,
    check_run_directory,
    find_resume_checkpoint,
    lock_output_directory,
    remove_first_round,
    remove_step_checkpoints,
)
from dualft.training.sharding import FsdpModelGatherer


class CheckpointingTrainer(BaseTrainer):
    """The part of `BaseDualTrainer` that holds the `DualModel`, saves it and pushes it. `self.model` is its network.

    Args:
        dual_model: The model to train.
        args: The training arguments, with their defaults resolved.
        run_description: The properties that a checkpoint must share with this run to be resumed.
        **kwargs: Passed to `transformers.Trainer`.
    """

    args: BaseDualTrainingArguments

    def __init__(
        self, dual_model: DualModel, args: BaseDualTrainingArguments, run_description: RunDescription, **kwargs: Any
    ) -> None:
        self._set_dual_model(dual_model)
        self._run_description = run_description
        self._card_metadata = CardMetadata()
        # The directories whose model this trainer wrote or resumed, and may therefore replace.
        self._owned_directories: set[Path] = set()
        super().__init__(dual_model.network, args, processing_class=dual_model.tokenizer, **kwargs)
        self._fsdp_gatherer = FsdpModelGatherer(self.model, self.accelerator) if args.uses_fsdp else None

    # Methods for subclasses to implement

    def _render_model_card(self) -> str:
        """Return the text of README.md."""
        raise NotImplementedError

    def _save_network_checkpoint(self, network: PreTrainedModel, directory: Path) -> None:
        """Save the weights that a resumed run requires."""
        network.save_pretrained(directory)

    # The model

    @property
    def dual_model(self) -> DualModel:
        """The model with its current weights, in evaluation mode, as pipelines accept it.

        Under FSDP its network is sharded, so load the saved model for inference.
        """
        self.model.eval()
        return replace(self._dual_model)

    def _set_dual_model(self, dual_model: DualModel) -> None:
        self._dual_model = dual_model
        dual_model.register_network()  # So that pipelines and other trainers accept `self.model` too.

    def _update_components(self, **changes: Any) -> None:
        self._set_dual_model(replace(self._dual_model, **changes))

    def _gather_dual_model(self) -> DualModel:
        """Return the model with unsharded weights. Under FSDP, all processes must call this together."""
        if self._fsdp_gatherer is None:
            return replace(self._dual_model)
        return replace(self._dual_model, network=self._fsdp_gatherer.gather_weights(self.model))

    @contextmanager
    def _use_model_for_inference(self, reduced_precision: bool) -> Iterator[DualModel]:
        """Yield the unsharded model on the training device, in evaluation mode."""
        dual_model = replace(self._gather_dual_model(), reduced_precision=reduced_precision)
        dual_model.network.eval()
        if dual_model.rounds_merged_weights:
            dual_model = replace(dual_model, network=merge_adapter(dual_model.network, rounds_weights=True))
        if self._fsdp_gatherer is None:
            yield dual_model
        else:
            dual_model.network.to(self.args.device)
            yield dual_model
            dual_model.network.cpu()

    # Resuming

    def _prepare_output_directory(self, resume_from_checkpoint: str | Path | bool | None) -> Path | None:
        """Check that the run may write to `output_dir`, and return the checkpoint to resume from, if any."""
        output_directory = Path(self.args.output_dir)
        resume_request = resume_from_checkpoint or self.args.resume_from_checkpoint
        checkpoint = None
        if resume_request:
            search_directory = output_directory if resume_request is True else Path(resume_request)
            checkpoint = find_resume_checkpoint(search_directory, self._run_description)
        if checkpoint is not None and checkpoint.resolve().parent == output_directory.resolve():
            self._owned_directories.add(output_directory.resolve())
        else:
            check_run_directory(output_directory, self.model.name_or_path, self._may_overwrite(output_directory))
        self.accelerator.wait_for_everyone()
        if checkpoint is None and self.args.should_save:
            remove_first_round(output_directory)
        return checkpoint

    # Saving

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Atomically write the checkpoint that the pipelines load, and push it if `push_to_hub` is set.

        Args:
            output_dir: The default is `args.output_dir`.

        Raises:
            CheckpointError: If the directory holds another model, and `overwrite_output_dir` is not set.

        Example:
            >>> trainer.save_model("out/mine")
        """
        directory = Path(output_dir or self.args.output_dir)
        if _internal_call:
            self._save_resumable_model(directory)
            return
        self._export_model(directory)
        if self.args.push_to_hub and self.is_world_process_zero():
            self._push_directory(directory)

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        with wrap_write_errors(Path(self.args.output_dir)):
            try:
                super()._save_checkpoint(*args, **kwargs)
            except RuntimeError as error:  # `torch.save` reports a failed write as a RuntimeError.
                raise OSError(f"writing the checkpoint of step {self.state.global_step} failed: {error}") from error

    def _save_resumable_model(self, directory: Path) -> None:
        """Write the model's part of a checkpoint. The Trainer adds the optimizer, the scheduler and its state."""
        dual_model = self._gather_dual_model()
        if self.args.should_save:
            begin_checkpoint(directory, self._run_description)
            self._save_network_checkpoint(dual_model.network, directory)
            dual_model.tokenizer.save_pretrained(directory)
            dual_model.save_components(directory)

    def _export_model(self, directory: Path) -> None:
        dual_model = self._gather_dual_model()
        if self.args.should_save:
            with lock_output_directory(self.args):
                dual_model.save_pretrained(
                    directory, model_card=self._render_model_card(), overwrite_output_dir=self._may_overwrite(directory)
                )
                is_finished = 0 < self.state.max_steps <= self.state.global_step
                if is_finished and self.args.has_temporary_checkpoints:
                    remove_step_checkpoints(Path(self.args.output_dir))
                if is_finished:
                    remove_first_round(Path(self.args.output_dir))
        self._owned_directories.add(directory.resolve())
        self.accelerator.wait_for_everyone()

    def _may_overwrite(self, directory: Path) -> bool:
        return self.args.overwrite_output_dir or directory.resolve() in self._owned_directories

    # The model card and the Hub

    def create_model_card(self, **metadata: Any) -> None:
        """Write dualft's model card to README.md in `output_dir`. Later saves and pushes keep its metadata.

        Args:
            **metadata: The keyword arguments of `Trainer.create_model_card`, such as `language`, `license` and `tags`.

        Example:
            >>> trainer.create_model_card(language="en", license="mit")
        """
        self._card_metadata = replace(self._card_metadata, **metadata)
        directory = Path(self.args.output_dir)
        if self.args.should_save:
            if not self._may_overwrite(directory):
                check_no_existing_model(directory)
            card = self._render_model_card()
            with wrap_write_errors(directory):
                (directory / MODEL_CARD_FILE).write_text(card, encoding="utf-8")
        self._owned_directories.add(directory.resolve())

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """Create or check the repository and `hub_revision`. Unlike the Trainer's, it is private by default."""
        if self.is_world_process_zero():
            self.hub_model_id = prepare_run_repository(self.args, token, private)

    def push_to_hub(
        self,
        commit_message: str | None = DEFAULT_COMMIT_MESSAGE,
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **metadata: Any,
    ) -> CommitInfo | Future[CommitInfo] | None:
        """Save the model in `output_dir` and upload it to `hub_model_id`. A failed push can be repeated.

        Args:
            commit_message: The commit's title.
            blocking: If false, upload in a background thread. Do not save the model again until the upload ends.
            token: The Hub token. The default is `hub_token`.
            revision: The branch, created if it does not exist. The default is `hub_revision`.
            private: `False` pushes to a public repository, without the files from which training text can be read.
                The default is `hub_private_repo`, or else private.
            **metadata: The keyword arguments of `create_model_card`, such as `tags`.

        Returns:
            The commit, or a future of it if `blocking` is false. `None` in all processes but the main one.

        Example:
            >>> trainer.push_to_hub(tags=["banking"]).commit_url
        """
        self._card_metadata = replace(self._card_metadata, **metadata)
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        directory = Path(self.args.output_dir)
        self._export_model(directory)
        if not self.is_world_process_zero():
            return None
        push = partial(
            self._push_directory,
            directory,
            commit_message=commit_message,
            token=token,
            revision=revision,
            private=private,
        )
        if blocking:
            return push()
        executor = ThreadPoolExecutor(max_workers=1)
        future = executor.submit(push)
        executor.shutdown(wait=False)
        return future

    def _push_directory(self, directory: Path, **options: Any) -> CommitInfo:
        repo_id = self.hub_model_id or get_repository_name(self.args)
        commit = push_run_directory(directory, repo_id, self.args, self._card_metadata.tags, **options)
        self.hub_model_id = repo_id
        return commit

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Push nothing during training: the Trainer's implementation would upload the whole output directory."""
