"""Fixtures: a synthetic book, a language model that repeats itself, and discriminators trained for it."""

import contextlib
import io
import json
from pathlib import Path

import pytest
from transformers import pipeline

from dualft.cli.main import main
from tests.prose_utils import FAST_DISCRIMINATOR_FLAGS, save_repetitive_lm, save_tiny_nli_model, write_book


@pytest.fixture(scope="session")
def book_path(tmp_path_factory):
    return write_book(tmp_path_factory.mktemp("book") / "book.txt")


@pytest.fixture(scope="session")
def repetitive_lm_dir(build_once):
    return build_once("repetitive-lm", save_repetitive_lm)


@pytest.fixture(scope="session")
def nli_model_dir(build_once):
    return build_once("nli", save_tiny_nli_model)


@pytest.fixture(scope="session")
def training_summary(book_path, repetitive_lm_dir, build_once):
    """The JSON output of `dualft discriminators`."""

    def train_discriminators(directory):
        paths = [f"--data={book_path}", f"--model={repetitive_lm_dir}", f"--output_dir={directory / 'model'}"]
        limits = ["--max_steps=120", "--max_samples=80", "--mixture_steps=8"]
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            assert main(["discriminators", *paths, *FAST_DISCRIMINATOR_FLAGS, *limits]) == 0
        (directory / "summary.json").write_text(stdout.getvalue())

    summary_path = Path(build_once("cooperative", train_discriminators), "summary.json")
    return json.loads(summary_path.read_text())


@pytest.fixture(scope="session")
def cooperative_model_dir(training_summary):
    return training_summary["output_dir"]


@pytest.fixture(scope="session")
def generator(cooperative_model_dir):
    return pipeline("cooperative-generation", model=cooperative_model_dir)
