"""Typed values through training, the pipelines and `dualft parse`."""

import json
import shutil
from dataclasses import replace

import pytest
from transformers import pipeline

from dualft import Schema
from dualft.cli.main import main
from dualft.errors import OptionError
from tests.testing_utils import make_causal_trainer, make_toy_rows


@pytest.fixture(scope="module")
def typed_checkpoint(checkpoint_dir, tmp_path_factory):
    directory = tmp_path_factory.mktemp("typed") / "model"
    shutil.copytree(checkpoint_dir, directory)
    schema = Schema.load(directory / "schema.json")
    slots = {**schema.slots, "time": replace(schema.slots["time"], type="time")}
    replace(schema, slots=slots, duckling_dimensions=("number",)).save(directory / "schema.json")
    return str(directory)


def test_trainer_infers_types(get_base_model, tmp_path):
    trainer = make_causal_trainer(get_base_model(), tmp_path, make_toy_rows(100))
    assert {name: spec.type for name, spec in trainer.dual_model.schema.slots.items() if spec.type} == {"time": "time"}


def test_parse_is_typed_and_can_be_generated(typed_checkpoint, nlg):
    nlu = pipeline("dual-nlu", model=typed_checkpoint)
    noon, seven = nlu(["Wake me at noon.", "Wake me at 7."], top_k=1, reference_time="2024-03-06T23:00")
    assert noon["slots"][0]["normalized"] == noon["alternatives"][0]["slots"][0]["normalized"] == "12:00:00"
    assert [(slot["name"], slot.get("normalized")) for slot in seven["slots"]] == [("time", "07:00:00"), ("number", 7)]
    assert not nlu("12", expected_slot="number")["out_of_scope"]
    assert [output["generated_text"] for output in nlg([noon, seven])] == ["Wake me at noon.", "Wake me at 7."]
    with pytest.raises(OptionError, match="timezone"):
        nlu("Wake me at noon.", timezone="Berlin")


def test_command_resolves_dates_with_its_flags(typed_checkpoint, tmp_path, capsys):
    directory = shutil.copytree(typed_checkpoint, tmp_path / "model")
    replace(Schema.load(directory / "schema.json"), duckling_dimensions=("time",)).save(directory / "schema.json")
    flags = ["--reference_time", "2023-12-31T20:00Z", "--timezone", "Asia/Tokyo", "--locale", "en_GB"]
    assert main(["parse", str(directory), "Fly to Oslo 03/04 or today.", *flags]) == 0
    slots = json.loads(capsys.readouterr().out)["slots"]
    assert [slot["normalized"] for slot in slots if "additional_info" in slot] == ["2024-04-03", "2024-01-01"]
