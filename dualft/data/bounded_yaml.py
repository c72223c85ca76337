"""YAML loading with limits on node count, nesting depth and alias expansion. Every failure is a `yaml.YAMLError`."""

from dataclasses import dataclass
from typing import Any

import yaml
from yaml.composer import ComposerError

MAX_DEPTH = 100
# A composed node uses about 400 bytes. A block of Rasa examples is one node.
MAX_NODES = 500_000
MAX_ALIAS_CHARACTERS = 250_000
_BASE_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass
class _NodeSize:
    """The size of a node with its aliases expanded. Each node counts as one character more than its text."""

    anchor: str | None = None
    character_count: int = 1
    depth: int = 0


def _check_limits(text: str | bytes) -> None:
    """Check the limits on the parser's event stream, which requires neither recursion nor alias expansion."""
    open_collections = [_NodeSize()]
    anchored_sizes: dict[str | None, _NodeSize] = {}
    alias_character_count = 0
    node_count = 0
    for event in yaml.parse(text, _BASE_LOADER):
        if isinstance(event, yaml.NodeEvent):
            node_count += 1
            if node_count > MAX_NODES:
                raise _build_error(f"more than {MAX_NODES:,} nodes; split the file", event)
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append(_NodeSize(event.anchor, depth=1))
            _check_depth(len(open_collections) - 1, event)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            size = open_collections.pop()
        elif isinstance(event, yaml.ScalarEvent):
            size = _NodeSize(event.anchor, 1 + len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            is_recursive = any(collection.anchor == event.anchor for collection in open_collections)
            if is_recursive or event.anchor not in anchored_sizes:
                raise _build_error(f"the alias *{event.anchor} is undefined or is inside its own anchor", event)
            size = anchored_sizes[event.anchor]
            _check_depth(len(open_collections) - 1 + size.depth, event)
            alias_character_count += size.character_count
            if alias_character_count > MAX_ALIAS_CHARACTERS:
                raise _build_error(f"aliases expand to more than {MAX_ALIAS_CHARACTERS:,} characters", event)
        else:
            continue
        if size.anchor is not None:
            anchored_sizes[size.anchor] = size
        parent = open_collections[-1]
        parent.character_count += size.character_count
        parent.depth = max(parent.depth, size.depth + 1)


def _check_depth(depth: int, event: yaml.Event) -> None:
    if depth > MAX_DEPTH:
        raise _build_error(f"nested too deeply; the limit is {MAX_DEPTH} levels", event)


def _build_error(problem: str, event: yaml.Event) -> ComposerError:
    return ComposerError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


def compose_yaml(text: str | bytes) -> list[yaml.Node]:
    """Return the root node of each document. Nodes keep their line numbers, and scalars stay strings."""
    _check_limits(text)
    return list(yaml.compose_all(text, _BASE_LOADER))


def load_yaml(text: str | bytes, *, resolve_types: bool = True) -> Any:
    """Load one document as `yaml.safe_load` does. With `resolve_types=False`, every scalar stays a string."""
    _check_limits(text)
    try:
        if resolve_types:
            return yaml.safe_load(text)
        return yaml.load(text, yaml.BaseLoader)
    except (ValueError, KeyError, AttributeError, IndexError) as error:
        # The constructors raise built-in errors for scalars such as `2027-13-45` and `!!bool maybe`.
        raise yaml.YAMLError(f"a scalar is invalid for its type: {error}") from None
