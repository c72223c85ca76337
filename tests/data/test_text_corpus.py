import re
import textwrap
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dualft.data.text_corpus import build_passage_pairs, load_text_corpus
from dualft.errors import DataError
from dualft.frames.sentences import split_sentences
from tests.prose_utils import make_book_text, make_chapter

LICENSE_TEXT = "You may copy this. " * 12
GUTENBERG_HEADER = (
    f"The Book\n\n{LICENSE_TEXT}\n\n*** START OF THE PROJECT GUTENBERG EBOOK X ***\n\nTHE BOOK\n\nBy Me\n\n"
)
GUTENBERG_FOOTER = f"THE END\n\nEnd of the Project Gutenberg EBook of X\n\n{LICENSE_TEXT}\n"
SENTENCES = [f"This is line {index} of a book that goes on for a while." for index in range(400)]
PARAGRAPHS = [" ".join(SENTENCES[start : start + 4]) for start in range(0, 400, 4)]


@pytest.fixture
def load_book(write_file):
    """Return a function that writes a text to a file and loads it as a corpus."""

    def load_book(text, filename="book.txt"):
        return load_text_corpus(write_file(filename, text))

    return load_book


def flatten_chapters(chapters):
    return list(chain.from_iterable(chapters))


def get_all_sentences(splits):
    return flatten_chapters(splits["train"] + splits["validation"] + splits["test"])


@pytest.mark.parametrize(
    "expected_sentences",
    [
        ["Mr. Darcy met Mrs. Long in St. Louis.", "So did I.", "J. Smith paid 3.50 for it, etc. and left."],
        ['"Is it let?" cried his wife.', '"It is."', "(He lied.)", "Well...", "Why?!", "No"],
        ["he left .", "mr. smith came .", "why ?"],
        ["so i left.", "then I came back.", "it rained.", "we sat.", "it got late."],
        ["MR. Smith read No. 5 on p. 3.", "Wait . . .", "**Go.**", "Hello.[1]", "\u00ab Oui. \u00bb", "Il part."],
        ["他走了。", "她来了\uff01", "好"],
    ],
)
def test_split_sentences_finds_boundaries(expected_sentences):
    assert split_sentences(" ".join(expected_sentences)) == expected_sentences


@settings(derandomize=True)
@given(st.text("aB .!?\"'(\n。"))
def test_split_sentences_preserves_non_whitespace_characters(text):
    assert "".join("".join(split_sentences(text)).split()) == "".join(text.split())


def test_every_tenth_chapter_is_held_out(load_book):
    splits = load_book(make_book_text())
    assert splits["validation"] == [make_chapter(number) for number in (4, 14, 24)]
    assert splits["test"] == [make_chapter(number) for number in (9, 19, 29)]
    assert splits["train"] == [make_chapter(number) for number in range(30) if number % 5 != 4]


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: GUTENBERG_HEADER + text + GUTENBERG_FOOTER,
        lambda text: f"---\ntitle: It is.\nrights: {LICENSE_TEXT}\n---\n{text}",
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("Chapter", "## Part"),
        lambda text: text.replace("Chapter ", "CHAPTER ").replace("\n\n", "\n"),
        lambda text: text.replace("Chapter ", ""),
        lambda text: text.replace("noon", "_noon_").replace("Chapter 2\n", "Chapter 2\n\n[Illustration]\n"),
        lambda text: "Contents\n\n" + "".join(f" Chapter {number}.\n" for number in range(30)) + "\n" + text,
    ],
)
def test_formatting_and_boilerplate_do_not_change_chapters(load_book, reformat):
    text = make_book_text()
    assert load_book(reformat(text)) == load_book(text)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(SENTENCES) + "\nTHE END",
        "".join(
            GUTENBERG_HEADER + "\n\n".join(half) + "\n\n" + GUTENBERG_FOOTER
            for half in (PARAGRAPHS[:50], PARAGRAPHS[50:])
        ),
        "".join(f"## Title\n\n{paragraph}\n\n" for paragraph in PARAGRAPHS),
        "".join(f"{paragraph}[1]\n\n" for paragraph in PARAGRAPHS),
        "---\n\n" + "\n\n".join(PARAGRAPHS[:50]) + "\n\n---\n\n" + "\n\n".join(PARAGRAPHS[50:]),
        "\n\n".join(textwrap.wrap(" ".join(SENTENCES), 70)),
        "\n".join(SENTENCES).replace("line 77 of", "line 77 of\nChapter 3 of"),
    ],
)
def test_every_sentence_is_loaded_exactly_once(load_book, text):
    splits = load_book(text, "The Test of Time.txt")
    sentence_indices = []
    for sentence in get_all_sentences(splits):
        if "line" in sentence:
            sentence_indices.append(int(re.search(r"line (\d+) of .*while", sentence)[1]))
    assert sorted(sentence_indices) == list(range(400))
    assert len(flatten_chapters(splits["train"])) > 280


def test_line_breaks_and_curly_quotes_are_normalized(load_book):
    text = "\u201cIt\u2019s a well-\nknown\nthing,\u201d he said in\n1813.\n" * 200
    sentences = flatten_chapters(load_book(text)["train"])
    assert set(sentences) == {'"It\'s a well-known thing," he said in 1813.'}


def test_text_without_headings_is_divided_into_chunks(load_book):
    lines = [f"This is line {index}." for index in range(400)]
    splits = load_book("\n".join(lines))
    assert splits["test"] == [lines[180:200], lines[380:]]
    assert sorted(get_all_sentences(splits)) == sorted(lines)
    assert build_passage_pairs(splits["test"])[:2] == [
        (" ".join(lines[180:185]), " ".join(lines[185:190])),
        (" ".join(lines[185:190]), " ".join(lines[190:195])),
    ]


def test_file_named_after_split_is_assigned_to_that_split(write_file, tmp_path):
    write_file("train.txt", make_book_text(10))
    write_file("Test.txt", " ".join(make_chapter(50)))
    write_file("cover.jpg", b"\xff")
    splits = load_text_corpus(tmp_path)
    assert splits["test"] == [make_chapter(50)]
    assert len(splits["train"]) == 9


@pytest.mark.parametrize(
    ("filename", "content", "expected_message"),
    [
        ("a.txt", b"", "too little prose"),
        ("a.txt", b"One. Two.", "too little prose"),
        ("a.txt", b"Fine.\ncaf\xe9", "a.txt:2: not UTF-8"),
        ("a.csv", b"text\nOne.", "expected plain text"),
    ],
)
def test_invalid_corpus_is_rejected(load_book, filename, content, expected_message):
    with pytest.raises(DataError, match=expected_message):
        load_book(content, filename)
