"""Conversion of the value lists that platforms define for entities to lookups and synonyms."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from dualft.data.data_file import DataFile
from dualft.data.load_context import LoadContext

# The levels above a Rasa data file at which its project directory may be, as in `data/nlu/rows.md`.
_MAX_PROJECT_DEPTH = 3

# A normalized value and its other spellings.
type EntityEntry = tuple[str, Sequence[str]]


def create_entries(spelling_lists: Iterable[Sequence[str]], use_synonyms: bool) -> list[EntityEntry]:
    """Convert lists of a value and its synonyms to entries. Without `use_synonyms`, each spelling is a value."""
    entries: list[EntityEntry] = []
    for spelling_list in spelling_lists:
        spellings = [spelling for spelling in spelling_list if spelling.strip()]
        if use_synonyms and spellings:
            entries.append((spellings[0], spellings[1:]))
        else:
            entries.extend((spelling, ()) for spelling in spellings)
    return entries


def add_entity_values(
    slot_names: Iterable[str], entries: Sequence[EntityEntry], origin: str, context: LoadContext
) -> None:
    """Add the spellings of `entries` to the lookup and to the synonyms of each slot."""
    if not entries:
        return
    for slot_name in slot_names:
        lookup = context.lookups.setdefault(slot_name, [])
        for value, spellings in entries:
            lookup.extend(dict.fromkeys([value, *spellings]))
            for spelling in spellings:
                if spelling != value:
                    context.add_synonym(spelling, value, origin, slot=slot_name)


def add_lookup_file(name: str, filename: str, file: DataFile, origin: str, context: LoadContext) -> None:
    """Add the lines of `filename`, which the Rasa data `file` refers to, to the lookup `name`."""
    path = _find_lookup_file(Path(filename), file.path)
    if path is None:
        context.add_skipped(origin, f"the lookup {name!r}, because {filename!r} is not a .txt file in the project")
        return
    lines = (line.strip() for _, line in DataFile(path).iter_lines())
    context.lookups.setdefault(name, []).extend(line for line in lines if line)


def _find_lookup_file(relative_path: Path, data_path: Path) -> Path | None:
    """Resolve a path inside the project. Lookups are saved with a model, so no other file may be read."""
    if relative_path.is_absolute() or ".." in relative_path.parts or relative_path.suffix.lower() != ".txt":
        return None
    data_path = data_path.absolute()
    for directory in data_path.parents[:_MAX_PROJECT_DEPTH]:
        # Above the directory of the data, the path must lead back into the directory tree of the data.
        is_in_project = directory == data_path.parent or data_path.is_relative_to(directory / relative_path.parts[0])
        if is_in_project and (directory / relative_path).is_file():
            return directory / relative_path
    return None
