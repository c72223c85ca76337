"""`--revision`, against an offline Hub cache that holds one tag of a model and no `main`."""

import shutil

import pytest
from huggingface_hub import constants

from dualft.cli.main import main
from dualft.serving import server
from tests.gru_utils import TINY_GRU_SETTINGS
from tests.testing_utils import make_toy_rows, write_rows

COMMIT = "c" * 40
STUDENT_FLAGS = [f"--{name}={value}" for name, value in (TINY_GRU_SETTINGS | {"max_steps": 1, "tasks": "nlu"}).items()]
COMMAND_ARGUMENTS = {
    "parse": ["Fly to Oslo."],
    "generate": ["[flight; to: Oslo;]"],
    "serve": ["--port=0"],
    "evaluate": ["--data=rows.jsonl", "--split=all", "--tasks=nlu"],
    "audit": ["--data=rows.jsonl", "--folds=0"],
    "augment": ["--data=rows.jsonl", "--count=1"],
    "distill": ["--data=rows.jsonl", "--output_dir=student", "--no_tuning", *STUDENT_FLAGS],
}


@pytest.fixture
def offline_cache(checkpoint_dir, tmp_path, monkeypatch):
    repository = tmp_path / "cache" / "models--me--bot"
    shutil.copytree(checkpoint_dir, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "v1").write_text(COMMIT)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.mark.usefixtures("offline_cache")
@pytest.mark.parametrize(("command", "arguments"), COMMAND_ARGUMENTS.items(), ids=COMMAND_ARGUMENTS)
def test_command_loads_the_requested_revision(tmp_path, monkeypatch, capsys, command, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(server, "run_server", lambda *_: None)
    write_rows(tmp_path / "rows.jsonl", make_toy_rows(10))
    assert main([command, "me/bot", *arguments]) == 2
    assert main([command, "me/bot", *arguments, "--revision=v1"]) == 0, capsys.readouterr().err
