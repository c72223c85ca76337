"""Reader for an exported Dialogflow ES agent, as a directory or a zip archive.

`intents/NAME.json` defines an intent, and `intents/NAME_usersays_LANGUAGE.json` has its training phrases. Likewise,
`entities/NAME.json` defines an entity type, and `entities/NAME_entries_LANGUAGE.json` has its values. API.AI's older
exports have the phrases and the values inside the definitions.
"""

import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from dualft.data.data_file import DataFile
from dualft.data.files import FileFormatError
from dualft.data.load_context import LoadContext, RawRow, check_field_length
from dualft.data.readers.annotations import Chunk, build_row_from_chunks
from dualft.data.readers.archive import open_archive
from dualft.data.readers.entity_definitions import EntityEntry, add_entity_values
from dualft.data.readers.json_fields import (
    JsonObject,
    get_objects,
    get_string,
    get_strings,
    iter_located_items,
    locate_errors,
    require_object,
)
from dualft.errors import InputError
from dualft.frames import Slot

_INTENTS_DIRECTORY = "intents"
_ENTITIES_DIRECTORY = "entities"
_AGENT_FILENAME = "agent.json"
_LANGUAGE_FILE_PATTERN = re.compile(r"(?P<stem>.+)_(?:usersays|entries)_(?P<language>[A-Za-z0-9-]+)\.json")
_IGNORED_ENTITY_TYPE = "sys.ignore"
# A reference to another entity type, such as `@sys.number:amount`.
_ENTITY_REFERENCE_PATTERN = re.compile(r"(?<!\S)@[\w.-]+")

type _FileOpener = Callable[[Path], DataFile]


def can_read(file: DataFile) -> bool:
    """Return whether the file is a zip archive with JSON files under `intents/`."""
    if file.suffix != ".zip":
        return False
    with open_archive(file) as archive:
        return bool(_find_agent_roots(_list_json_members(file, archive)))


def read_file(file: DataFile, context: LoadContext) -> None:
    """Add the agent in a zip archive to `context`, without extracting it."""
    with open_archive(file) as archive:
        members = _list_json_members(file, archive)
        roots = _find_agent_roots(members)
        if not roots:
            raise FileFormatError(file.path, "expected a Dialogflow ES agent, which has intents/*.json")
        for root in roots:
            reader = _AgentReader(lambda path: DataFile(path, content=archive.read(members[path])), context)
            reader.read_agent(root, [path for path in members if path.parent.parent == root])


def _list_json_members(file: DataFile, archive: zipfile.ZipFile) -> dict[Path, zipfile.ZipInfo]:
    """Return the JSON members by the path that they would have if the archive were a directory."""
    members = {}
    for member in archive.infolist():
        # Some Windows tools separate directories with backslashes, and macOS adds a `._` file for each file.
        member_path = PurePosixPath(member.filename.replace("\\", "/").lstrip("/"))
        if member_path.suffix == ".json" and not member_path.name.startswith("._"):
            members[file.path / member_path] = member
    return members


def _find_agent_roots(paths: Iterable[Path]) -> list[Path]:
    return sorted({path.parent.parent for path in paths if path.parent.name == _INTENTS_DIRECTORY})


def can_read_directory(path: Path) -> bool:
    """Return whether the directory has training phrases under `intents/`, or `agent.json` beside JSON intents."""
    pattern = "*.json" if (path / _AGENT_FILENAME).is_file() else "*_usersays_*.json"
    return any((path / _INTENTS_DIRECTORY).glob(pattern))


def read_directory(path: Path, context: LoadContext) -> None:
    """Add the agent in a directory to `context`."""
    _AgentReader(DataFile, context).read_agent(path, list(path.glob("*/[!.]*.json")))


class _AgentReader:
    """Reads the files of one agent through `open_file`."""

    def __init__(self, open_file: _FileOpener, context: LoadContext) -> None:
        self.open_file = open_file
        self.context = context
        self.row_counts_by_language: Counter[str] = Counter()
        # The values are ordered sets.
        self.slot_names_by_entity_type: dict[str, dict[str, None]] = {}

    def read_agent(self, root: Path, paths: list[Path]) -> None:
        """Read the intents first, since their annotations map entity types to slots."""
        existing_paths = set(paths)
        readers = {_INTENTS_DIRECTORY: self._read_intent, _ENTITIES_DIRECTORY: self._read_entity_type}
        for directory_name, read_definition in readers.items():
            groups = _group_language_files(path for path in paths if path.parent.name == directory_name)
            for definition_path, paths_by_language in groups.items():
                try:
                    if definition_path not in existing_paths:
                        language_path = next(iter(paths_by_language.values()))
                        raise FileFormatError(language_path, f"its definition, {definition_path.name}, is missing")
                    file = self.open_file(definition_path)
                    with locate_errors(definition_path):
                        read_definition(file, require_object(file.json, "the definition"), paths_by_language)
                except FileFormatError as error:
                    self.context.add_error(error.origin, str(error))
        if len(self.row_counts_by_language) > 1:
            counts = ", ".join(f"{language} ({count})" for language, count in self.row_counts_by_language.items())
            remedy = "to exclude one, delete its *_usersays_LANGUAGE.json files"
            self.context.add_warning(root, f"reading the phrases of every language: {counts}; {remedy}")

    def _read_intent(self, file: DataFile, definition: JsonObject, paths_by_language: dict[str, Path]) -> None:
        intent = get_string(definition, "name")
        priority = definition.get("priority")
        if isinstance(priority, int) and priority < 0:
            self.context.add_skipped(file.path, "an intent whose priority is Ignore")
            return
        phrase_count = 0
        for language, origin, phrase in self._iter_items(file, definition, "userSays", paths_by_language):
            phrase_count += 1
            if isinstance(phrase, dict) and phrase.get("isTemplate"):
                self.context.add_skipped(origin, "a template phrase, which has entity types in place of values")
                continue
            self.context.add_row(origin, self._parse_phrase, phrase, intent)
            self.row_counts_by_language[language] += 1
        if not phrase_count:
            self.context.add_skipped(file.path, "an intent without training phrases")

    def _iter_items(
        self, file: DataFile, definition: JsonObject, key: str, paths_by_language: dict[str, Path]
    ) -> Iterator[tuple[str, str, object]]:
        """Yield `(language, origin, item)` for the list under `key` and for the list in each language's file."""
        for origin, item in iter_located_items(file, definition, key):
            yield "default", origin, item
        for language, path in paths_by_language.items():
            language_file = self.open_file(path)
            for line_number, item in language_file.iter_json_records(self.context):
                yield language, language_file.format_origin(line_number), item

    def _parse_phrase(self, phrase: object, intent: str) -> RawRow:
        fields = require_object(phrase, "a training phrase")
        check_field_length(fields.get("data"), '"data"')
        return build_row_from_chunks(map(self._parse_chunk, get_objects(fields, "data")), intent)

    def _parse_chunk(self, chunk: JsonObject) -> Chunk:
        text = chunk.get("text", "")
        if not isinstance(text, str):
            raise InputError(f'"text" must be a string, not {type(text).__name__}')
        entity_type = get_string(chunk, "meta").removeprefix("@") if chunk.get("meta") else ""
        slot_name = get_string(chunk, "alias") if chunk.get("alias") else entity_type
        if not slot_name or entity_type == _IGNORED_ENTITY_TYPE:
            return text, ()
        self.slot_names_by_entity_type.setdefault(entity_type, {})[slot_name] = None
        return text, [Slot(slot_name)]

    def _read_entity_type(self, file: DataFile, definition: JsonObject, paths_by_language: dict[str, Path]) -> None:
        name = get_string(definition, "name")
        slot_names = self.slot_names_by_entity_type.get(name)
        if not slot_names:
            self.context.add_skipped(file.path, "an entity type that no training phrase uses")
            return
        composite_count = 0
        for _, origin, item in self._iter_items(file, definition, "entries", paths_by_language):
            with locate_errors(origin):
                value, spellings = _parse_entry(item)
            if definition.get("isRegexp"):
                for slot_name in slot_names:
                    self.context.add_regex(slot_name, value, origin)
            elif definition.get("isEnum") and _ENTITY_REFERENCE_PATTERN.search(value):
                composite_count += 1
            else:
                add_entity_values(slot_names, [(value, spellings)], origin, self.context)
        if composite_count:
            self.context.add_skipped(file.path, f"the entries of {name!r} that refer to other entity types")


def _group_language_files(paths: Iterable[Path]) -> dict[Path, dict[str, Path]]:
    """Map the path of each definition to its files by language."""
    groups: dict[Path, dict[str, Path]] = {}
    for path in sorted(paths):
        name_match = _LANGUAGE_FILE_PATTERN.fullmatch(path.name)
        if name_match is None:
            groups.setdefault(path, {})
        else:
            groups.setdefault(path.with_name(f"{name_match['stem']}.json"), {})[name_match["language"]] = path
    return groups


def _parse_entry(item: object) -> EntityEntry:
    entry = require_object(item, "an entry")
    return get_string(entry, "value"), get_strings(entry, "synonyms")
