"""Property test: random rows that are written in a format are read back unchanged, including their offsets."""

import random
from collections import Counter

import pytest

from benchmarks.format_writers import WRITERS
from dualft.data import load_data
from dualft.frames import Frame, Row, Slot

SEEDS = range(4)
ROW_COUNT = 40
INTENTS = ["book_flight", "faq/hours", "Café.Order", "no", "42"]
SLOT_NAMES = ["city", "time_of_day", "größe"]
WORDS = [
    *["fly", "to", "Rome", "São", "Ωμέγα", "서울", "مرحبا", "cafe\u0301", "𝐛𝐨𝐥𝐝", "🍕", "🇳🇴", "e-mail", "6:30", "007"],
    *[
        "1.50",
        "null",
        "true",
        "O",
        "it's",
        '"quoted"',
        "a,b",
        "x;y",
        "p|q",
        "back\\slash",
        "=sum",
        "<tag>",
        "R&D",
        "ok?",
    ],
]
# Markup, token and offset-free formats cannot represent these words.
MARKUP_WORDS = ["[sic]", "(aside)", "{x}", "#1", "北京", "two  spaces", "line\nbreak", "to", "👩\u200d🚒"]
REQUIRED_MODULES = {"xlsx": "xlsxwriter", "parquet": "pyarrow", "dataframe": "pandas", "dataset": "datasets"}


def create_random_row(generator, writer):
    """Return a row whose slots are runs of one to three words."""
    vocabulary = WORDS + MARKUP_WORDS if writer.allows_any_text else WORDS
    words = generator.sample(vocabulary, generator.randint(1, 9))
    text = ""
    slots = []
    while words:
        word_count = generator.randint(1, 3)
        value = " ".join(words[:word_count])
        del words[:word_count]
        is_slot = generator.random() < 0.5 or (writer.requires_slots and not slots)
        if is_slot and writer.has_slots:
            slots.append(Slot(generator.choice(SLOT_NAMES), value, len(text), len(text) + len(value)))
        text += value + " "
    intent = generator.choice(INTENTS) if writer.has_intents else None
    return Row(text.removesuffix(" "), Frame(intent, slots))


def summarize_row(row):
    """Return a hashable value with the offsets, which the equality of rows ignores."""
    slots = tuple((slot.name, slot.value, slot.span, slot.role, slot.normalized) for slot in row.frame.slots)
    return row.text, row.frame.intent, slots


def convert_to_windows_text(directory):
    """Save each text file under `directory` again with a byte order mark and CRLF line endings."""
    for path in directory.rglob("*"):
        if path.is_file() and path.suffix not in (".zip", ".xlsx", ".parquet"):
            path.write_text(path.read_text(encoding="utf-8"), encoding="utf-8-sig", newline="\r\n")


@pytest.mark.parametrize("format_name", WRITERS)
def test_written_rows_are_read_back(tmp_path, format_name):
    if format_name in REQUIRED_MODULES:
        pytest.importorskip(REQUIRED_MODULES[format_name])
    writer = WRITERS[format_name]
    for seed in SEEDS:
        generator = random.Random(seed)
        rows = [create_random_row(generator, writer) for _ in range(ROW_COUNT)]
        path = tmp_path / str(seed) / writer.filename
        path.parent.mkdir()
        writer.write(rows, path)
        if seed % 2:
            convert_to_windows_text(path.parent)
        loaded_rows = load_data(writer.open_source(path)).rows
        # Some formats group the rows by intent.
        assert Counter(map(summarize_row, loaded_rows)) == Counter(map(summarize_row, rows)), f"seed {seed}"
