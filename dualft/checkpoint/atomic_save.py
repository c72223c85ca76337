"""Replace the model in a directory so that an interruption leaves either the old model or the new one.

Files are written to a staging directory, whose rename commits the save. They are then moved into place, by the
saving process or, if that was killed, by the next process that loads or saves the model.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from dualft.checkpoint.layout import ADAPTER_DIRECTORY, COMPONENTS_DIRECTORY, NETWORK_CONFIG_FILE, list_model_files
from dualft.errors import CheckpointError

_STAGING_DIRECTORY = ".dualft-writing"
_COMMITTED_DIRECTORY = ".dualft-written"
_READ_WRITE_PERMISSIONS = 0o666


def check_no_existing_model(directory: Path) -> None:
    """Raise `CheckpointError` if saving a model in `directory` would replace a file."""
    complete_pending_save(directory)
    paths = list_model_files(directory)
    if not paths:
        return
    description = "a model" if directory / NETWORK_CONFIG_FILE in paths else paths[0].name
    raise CheckpointError(
        f"{directory} already holds {description}. "
        "Choose another output_dir, or pass --overwrite_output_dir to replace it."
    )


def check_save_directory(directory: Path, overwrite: bool) -> None:
    """Raise `CheckpointError` if `directory` cannot be created or, unless `overwrite` is set, holds a model."""
    for path in (directory, *directory.parents):
        if path.is_file():
            raise CheckpointError(f"cannot save in {directory}: {path} is a file")
    if not overwrite:
        check_no_existing_model(directory)


@contextmanager
def wrap_write_errors(directory: Path) -> Iterator[None]:
    """Convert a failed write, as on a full disk, into a `CheckpointError`."""
    try:
        yield
    except Exception as error:
        # The tokenizers library raises a bare Exception.
        if not isinstance(error, OSError | SafetensorError) and type(error) is not Exception:
            raise
        raise CheckpointError(f"cannot save the model in {directory}: {error}") from error


@contextmanager
def save_atomically(directory: Path, keep_other_files: bool = False) -> Iterator[Path]:
    """Yield an empty staging directory, whose files replace the model in `directory` when the block succeeds.

    Files of the previous model that the block does not write are deleted, unless `keep_other_files` is set.
    """
    with wrap_write_errors(directory):
        complete_pending_save(directory)
        staging_directory = directory / _STAGING_DIRECTORY
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir(parents=True)
        try:
            yield staging_directory
            _apply_umask_to_weights(staging_directory)
            if not keep_other_files:
                _add_deletion_markers(staging_directory, directory)
            staging_directory.rename(directory / _COMMITTED_DIRECTORY)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
        complete_pending_save(directory)


def _apply_umask_to_weights(staging_directory: Path) -> None:
    """Give weight files the default permissions: safetensors makes them private to their owner."""
    mode = staging_directory.stat().st_mode & _READ_WRITE_PERMISSIONS
    for path in staging_directory.rglob("*.safetensors"):
        path.chmod(mode)


def _add_deletion_markers(staging_directory: Path, directory: Path) -> None:
    """Stage an empty file for each obsolete one, so that the staging directory records all remaining work."""
    for path in list_model_files(directory):
        staged_path = staging_directory / path.relative_to(directory)
        staged_path.parent.mkdir(parents=True, exist_ok=True)
        staged_path.touch()


def complete_pending_save(directory: Path) -> None:
    """Move the files of a committed save into `directory`, if there is one."""
    committed_directory = directory / _COMMITTED_DIRECTORY
    if not committed_directory.is_dir():
        return
    committed_paths = sorted(path for path in committed_directory.rglob("*") if path.is_file())
    for path in committed_paths:
        destination = directory / path.relative_to(committed_directory)
        # A loading process and the saving process may run this loop concurrently.
        with suppress(FileNotFoundError):
            is_deletion_marker = path.stat().st_size == 0
            if is_deletion_marker:
                destination.unlink()
            else:
                destination.parent.mkdir(parents=True, exist_ok=True)
                path.replace(destination)
    shutil.rmtree(committed_directory, ignore_errors=True)
    _remove_empty_subdirectories(directory)


def _remove_empty_subdirectories(directory: Path) -> None:
    components_directory = directory / COMPONENTS_DIRECTORY
    for subdirectory in (directory / ADAPTER_DIRECTORY, *components_directory.glob("*"), components_directory):
        with suppress(OSError):  # It is absent or not empty.
            subdirectory.rmdir()
