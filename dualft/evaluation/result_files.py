"""Atomic writing of result files, so that a failed write leaves the previous results intact."""

import errno
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path


def _write_staged_file(staged_path: Path, target_path: Path, content: str) -> None:
    """Write `content` to disk, with the permissions of the file at `target_path` if there is one."""
    if target_path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    with staged_path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        if target_path.exists():
            shutil.copymode(target_path, staged_path)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_files_atomically(directory: Path, contents: Mapping[str, str]) -> None:
    """Write each file name's content in `directory`, replacing no file until all of them are complete."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".dualft-", dir=directory) as staging_directory:
        for name, content in contents.items():
            try:
                _write_staged_file(Path(staging_directory, name), directory / name, content)
            except OSError as error:
                # An error from write() has no file name, and one from open() names the temporary file.
                raise OSError(error.errno, error.strerror, str(directory / name)) from None
        for name in contents:
            Path(staging_directory, name).replace(directory / name)
