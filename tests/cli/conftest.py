import io
import json
import sys
from typing import NamedTuple

import pytest

from dualft.cli.main import main


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def records(self):
        """The JSON object on each line of standard output."""
        return [json.loads(line) for line in self.stdout.splitlines()]


@pytest.fixture
def run_command(capsys, monkeypatch):
    """Return a function that runs `dualft ARGUMENTS` in this process and returns its `CommandResult`."""

    def run_command(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        return CommandResult(status, output.out, output.err)

    return run_command
