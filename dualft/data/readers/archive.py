"""Opening of zip archives, including XLSX files, with the size limit of a file on their uncompressed content."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dualft.data import files
from dualft.data.data_file import DataFile
from dualft.data.files import FileFormatError


def check_uncompressed_size(path: Path, byte_count: int) -> None:
    """Raise `FileFormatError` if `byte_count` exceeds the size limit of a file."""
    if byte_count > files.MAX_FILE_BYTES:
        message = f"the file has at least {byte_count:,} bytes uncompressed; the limit is {files.MAX_FILE_BYTES:,}"
        raise FileFormatError(path, message)


@contextmanager
def open_archive(file: DataFile) -> Iterator[zipfile.ZipFile]:
    """Open a zip archive to read its members into memory, and convert its errors to `FileFormatError`."""
    file.check_size()
    try:
        with zipfile.ZipFile(file.path) as archive:
            # `zipfile` never returns more bytes than a member declares.
            check_uncompressed_size(file.path, sum(member.file_size for member in archive.infolist()))
            yield archive
    # A `RuntimeError` reports an encrypted member or an unsupported compression method.
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        message = f"not a readable {file.suffix} file ({error}); export it again, without a password"
        raise FileFormatError(file.path, message) from None
