import ast
import copy
import importlib
import inspect
import pickle
from pathlib import Path

import pytest

import dualft
from dualft.errors import DataError, DualftError


def find_error_classes():
    """Find the subclasses of `DualftError` in the source, and import only the modules that define one."""
    package_directory = Path(dualft.__file__).parent
    definitions = []
    for path in package_directory.rglob("*.py"):
        module_name = ".".join(path.relative_to(package_directory.parent).with_suffix("").parts)
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ClassDef):
                definitions.append((module_name, node.name, {ast.unparse(base) for base in node.bases}))
    error_classes = [DualftError]
    for parent in error_classes:
        for module_name, class_name, base_names in definitions:
            if parent.__name__ in base_names:
                error_classes.append(getattr(importlib.import_module(module_name), class_name))
    return error_classes


def build_error(error_class):
    if not inspect.isfunction(error_class.__init__):
        return error_class("message")
    parameters = inspect.signature(error_class).parameters.values()
    arguments = [2 if parameter.annotation in (int, "int") else parameter.name for parameter in parameters]
    return error_class(*arguments)


@pytest.mark.slow
def test_pickle_and_copy_preserve_every_error_class():
    errors = [build_error(error_class) for error_class in find_error_classes()]
    errors_with_attributes = [error for error in errors if vars(error)]
    assert len(errors_with_attributes) >= 2
    for error in errors:
        error.add_note("note")
        for restored in (pickle.loads(pickle.dumps(error)), copy.copy(error), copy.deepcopy(error)):
            assert type(restored) is type(error)
            assert str(restored) == str(error)
            assert vars(restored) == vars(error)


def test_from_problems_truncates_long_lists():
    problems = [f"data.csv:{line_number}: invalid" for line_number in range(12)]
    assert str(DataError.from_problems(problems[:1])) == problems[0]
    assert str(DataError.from_problems(problems[:10])).split("\n  ") == ["10 problems in the data:", *problems[:10]]
    assert str(DataError.from_problems(problems)).split("\n  ")[-2:] == [problems[9], "and 2 more"]
