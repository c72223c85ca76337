"""Public datasets in their original formats, checked against the counts that their authors report."""

import hashlib
import os
from pathlib import Path

import pytest
import regex

from dualft.data import group_references, load_data
from dualft.data.named_datasets import REMOTE_DATASETS
from dualft.frames import Schema

DATA_ROOT = Path(os.environ.get("DUALFT_DATA", ""))
pytestmark = pytest.mark.skipif(not os.environ.get("DUALFT_DATA"), reason="DUALFT_DATA is not set")


@pytest.mark.parametrize(
    ("source", "expected_sizes"),
    [
        ("atis", [4478, 500, 893]),
        ("snips", [13084, 700, 700]),
        ("e2e-noise", [4299]),
        ("rnnlg", [3114, 1039, 1039]),
        ("massive", [11514, 2033, 2974]),
        ("rasa/financial-demo", [578]),
        ("rasa/roles-and-groups.yml", [29]),
        ("snips-json", [4000, 200]),
        ("xsid", [900, 1500]),
    ],
)
def test_split_sizes_match_published_counts(source, expected_sizes):
    assert [len(rows) for rows in load_data(DATA_ROOT / source).values()] == expected_sizes


def test_checksums_match_published_files():
    for name, dataset in REMOTE_DATASETS.items():
        for filename, expected_checksum in dataset.checksums.items():
            content = (DATA_ROOT / name / filename).read_bytes()
            assert hashlib.sha256(content).hexdigest() == expected_checksum


@pytest.mark.slow
def test_e2e_has_published_sizes_and_two_open_slots():
    data = load_data("e2e")
    assert [len(rows) for rows in data.values()] == [42061, 4672, 4693]
    assert len(group_references(data["test"])) == 630
    slots = Schema.learn(data["train"]).slots
    assert {name: spec.values for name, spec in slots.items() if spec.span} == {"name": (), "near": ()}


def test_viggo_list_values_are_expanded_except_names_and_dates():
    slot_names_with_commas = set()
    for row in load_data(DATA_ROOT / "viggo").rows:
        slot_names_with_commas.update(slot.name for slot in row.frame.slots if ", " in (slot.value or ""))
    assert slot_names_with_commas == {"developer", "exp_release_date"}


def test_xsid_chinese_words_are_joined_without_spaces():
    rows = load_data(DATA_ROOT / "xsid/zh.valid.conll").rows
    spaced_rows = [row for row in rows if regex.search(r"\p{Han} \p{Han}", row.text)]
    assert len(spaced_rows) <= 3


@pytest.mark.parametrize(
    ("source", "expected_closed_slots"),
    [
        ("rnnlg", "kidsallowed pricerange type"),
        (
            "viggo",
            "rating has_multiplayer esrb genres player_perspective available_on_steam has_linux_release "
            "has_mac_release",
        ),
    ],
)
def test_closed_slots_are_inferred(source, expected_closed_slots):
    slots = Schema.learn(load_data(DATA_ROOT / source).rows).slots
    assert {name for name, spec in slots.items() if not spec.span} == set(expected_closed_slots.split())
