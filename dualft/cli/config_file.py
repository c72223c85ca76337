"""`--config`: read a command's settings from a YAML file."""

import argparse
import json
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import NoReturn

import yaml

from dualft.cli.common_arguments import normalize_boolean_flags
from dualft.data.bounded_yaml import load_yaml
from dualft.errors import OptionError, format_excerpt

MAX_CONFIG_BYTES = 64 * 1024
MAX_BASE_DEPTH = 20

# The text of a flag's value or values. None leaves the flag unset.
type Setting = str | list[str] | None


class RaisingArgumentParser(argparse.ArgumentParser):
    """An argument parser that raises `OptionError` instead of exiting, so that the caller can add the file name."""

    def error(self, message: str) -> NoReturn:
        raise OptionError(message)


def _format_date(value: object) -> str:
    """Serialize for JSON a YAML scalar that has the form of a date."""
    if not isinstance(value, date):
        raise TypeError(f"a value of type {type(value).__name__} is not supported")
    return value.isoformat()


def _check_scalar(name: str, value: object) -> str:
    """Return `value` if it is text that could be a command-line argument."""
    if not isinstance(value, str):
        raise OptionError(f"{name} contains a nested list or mapping; use a flat list such as [a, b]")
    if "\0" in value:
        raise OptionError(f"{name} contains a NUL character: {format_excerpt(value)}")
    return value


def _convert_setting(name: str, text_value: object, typed_value: object) -> Setting:
    """Return a setting as a flag's text: a scalar or a list as it is written in the file, and a mapping as JSON."""
    if typed_value is None:
        return None
    if isinstance(text_value, dict):
        try:
            return json.dumps(typed_value, default=_format_date)
        except (TypeError, ValueError) as error:
            raise OptionError(f"{name} cannot be converted to JSON: {error}") from None
    if isinstance(text_value, list):
        return [_check_scalar(name, item) for item in text_value]
    return _check_scalar(name, text_value)


def _read_settings(path: Path) -> dict[str, Setting]:
    """Read the settings of one file. Errors do not name the file."""
    with path.open("rb") as file:
        content = file.read(MAX_CONFIG_BYTES + 1)
    if len(content) > MAX_CONFIG_BYTES:
        raise OptionError(f"a --config file may have at most {MAX_CONFIG_BYTES:,} bytes")
    text_settings = load_yaml(content, resolve_types=False)
    if not text_settings:
        return {}
    typed_settings = load_yaml(content)
    if not isinstance(typed_settings, dict):
        raise OptionError("expected lines such as `learning_rate: 3e-4`")
    settings = {}
    for name, text_value in text_settings.items():
        if name not in typed_settings:
            raise OptionError(f"the key {format_excerpt(name)} is not the name of a setting, such as learning_rate")
        settings[name] = _convert_setting(name, text_value, typed_settings[name])
    return settings


def load_config_file(path: str | Path, including_paths: Sequence[Path] = ()) -> dict[str, Setting]:
    """Load the settings of a YAML file as text, so that argparse converts and validates them like flags.

    The key `base` names another file, relative to this one, whose settings this one overrides. `including_paths` are
    the files whose `base` keys led to `path`.
    """
    path = Path(path)
    try:
        settings = _read_settings(path)
    except (yaml.YAMLError, OptionError) as error:
        single_line_message = " ".join(str(error).split())
        raise OptionError(f"{path}: {single_line_message}") from None
    if path.resolve() in including_paths:
        raise OptionError(f"{path} is its own base: remove the cycle of `base` keys")

    base_name = settings.pop("base", None)
    if base_name is None:
        return settings
    if len(including_paths) >= MAX_BASE_DEPTH:
        raise OptionError(f"{path}: base may be nested at most {MAX_BASE_DEPTH} files deep")
    base_settings = load_config_file(path.parent / str(base_name), [*including_paths, path.resolve()])
    return base_settings | settings


def convert_to_flags(settings: Mapping[str, object]) -> list[str]:
    """Convert settings to command-line arguments, omitting those that are None."""
    flags = []
    for name, value in settings.items():
        if value is None:
            continue
        if not isinstance(value, list):
            flags.append(f"--{name}={value}")
        elif name == "data":
            # `dualft evaluate` accepts one source per --data flag.
            flags.extend(f"--data={source}" for source in value)
        else:
            flags.extend([f"--{name}", *map(str, value)])
    return flags


def parse_args_with_config(
    parser: RaisingArgumentParser, argv: Sequence[str], boolean_flags: Collection[str] = ()
) -> argparse.Namespace:
    """Add `--config` to `parser` and parse `argv`. Flags override the file's settings, which override the defaults.

    `boolean_flags` names the flags that were added with `add_boolean_flag`.
    """
    parser.add_argument(
        "--config", metavar="FILE", help="A YAML file with any of these options as keys. Flags take precedence."
    )
    argv = normalize_boolean_flags(argv, boolean_flags)
    command_line_args = parser.parse_args(argv)
    config_path = command_line_args.config
    if not config_path:
        return command_line_args

    config_flags = convert_to_flags(load_config_file(config_path))
    try:
        config_args = parser.parse_args(normalize_boolean_flags(config_flags, boolean_flags))
    except OptionError as error:
        raise OptionError(f"{config_path}: {error}") from None
    for name, value in vars(command_line_args).items():
        # A repeatable flag replaces the file's list instead of extending it.
        if isinstance(value, list) and value != parser.get_default(name):
            setattr(config_args, name, None)
    return parser.parse_args(argv, config_args)
