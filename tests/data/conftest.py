import pytest

from dualft.data import load_data
from dualft.errors import DataError


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a file under `tmp_path` and returns its path."""

    def write_file(filename, content):
        path = tmp_path / filename
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def load_pairs(write_file):
    """Return a function that writes and loads a file, and returns `(text, str(frame))` for each row."""

    def load_pairs(filename, content):
        rows = load_data(write_file(filename, content)).rows
        return [(row.text, str(row.frame)) for row in rows]

    return load_pairs


@pytest.fixture
def get_load_error(write_file):
    """Return a function that writes a file, asserts that loading it fails, and returns the error message."""

    def get_load_error(filename, content):
        path = write_file(filename, content)
        with pytest.raises(DataError) as error_info:
            load_data(path)
        return str(error_info.value)

    return get_load_error
