"""The examples, the recipes and the wheel, run as a user runs them."""

import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from dualft import DualTrainingArguments
from dualft.cli.main import main
from dualft.cli.training_commands import parse_training_arguments
from dualft.workflows.train import TrainScriptArguments
from tests.testing_utils import make_toy_rows, write_rows

REPOSITORY_ROOT = Path(__file__).parents[1]
CAUSAL_RECIPES = sorted([*REPOSITORY_ROOT.glob("recipes/*.yaml"), *REPOSITORY_ROOT.glob("recipes/sizes/*")])


@pytest.mark.slow
def test_examples_run_and_print_their_results(get_base_model, tmp_path, monkeypatch, capsys):
    def run_example(script_name, *arguments):
        monkeypatch.setattr(sys, "argv", [script_name, *map(str, arguments)])
        runpy.run_path(str(REPOSITORY_ROOT / "examples" / script_name), run_name="__main__")

    run_example("train_in_python.py", tmp_path, get_base_model())
    run_example("pipelines.py", tmp_path)
    chat_model = shutil.copytree(get_base_model("llama"), tmp_path / "chat")
    (chat_model / "chat_template.jinja").write_text("{{ messages[-1].content }}\n")
    run_example("check_another_model.py", tmp_path, chat_model)

    output = capsys.readouterr().out
    assert len(re.findall("after checking:.*the zoo", output, re.DOTALL)) == 1
    assert "'frame_accuracy'" in output
    assert output.count("confidence") == 3
    assert output.count("faithful") == 3


@pytest.mark.parametrize("recipe", CAUSAL_RECIPES, ids=lambda path: path.stem)
def test_recipe_starts_with_its_command_and_has_valid_arguments(recipe):
    command = f"# accelerate launch recipes/finetune_gpt2.py --config {recipe.relative_to(REPOSITORY_ROOT)}"
    assert recipe.read_text().startswith(command)
    argument_classes = (TrainScriptArguments, DualTrainingArguments)
    script_args, args = parse_training_arguments(argument_classes, ["--config", str(recipe)])
    assert script_args.model.startswith("openai-community/gpt2")
    assert args.output_dir == f"out/{recipe.stem}"


@pytest.mark.slow
@pytest.mark.parametrize("recipe_name", ["atis", "sizes/xl-co"])
def test_recipe_saves_a_model(recipe_name, get_base_model, tmp_path):
    recipe = REPOSITORY_ROOT / "recipes" / f"{recipe_name}.yaml"
    data_path = write_rows(tmp_path / "rows.jsonl", make_toy_rows(10))
    output_directory = tmp_path / "out"
    flags = ["--model", get_base_model(), "--data", str(data_path), "--max_steps", "1"]
    assert main(["train", "--config", str(recipe), *flags, "--output_dir", str(output_directory)]) == 0
    assert (output_directory / "dualft.json").exists()


@pytest.mark.slow
def test_wheel_contains_every_package_file(tmp_path):
    package_directory = tmp_path / "dualft"
    shutil.copytree(REPOSITORY_ROOT / "dualft", package_directory, ignore=shutil.ignore_patterns("__pycache__"))
    for file_name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / file_name, tmp_path)
    expected_files = {path.relative_to(tmp_path).as_posix() for path in package_directory.rglob("*") if path.is_file()}

    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    (wheel_path,) = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel_path) as wheel:
        assert expected_files <= set(wheel.namelist())


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [(["--help"], "parse"), (["convert", "demo"], "slots"), (["inspect", "demo"], "ntent")],
)
def test_data_commands_run_without_torch(arguments, expected_text):
    script = f"import sys; sys.modules['torch'] = None; from dualft.cli.main import main; sys.exit(main({arguments}))"
    process = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True)
    assert expected_text in process.stdout
