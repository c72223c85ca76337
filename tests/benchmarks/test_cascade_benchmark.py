"""The cascade benchmark, against the pipeline."""

import pytest

from benchmarks.cascade import main
from dualft import Frame, load_data, load_model
from dualft.pipelines.nlu import NluPipeline
from tests.testing_utils import TOY_TEMPLATES, make_toy_row, write_rows


@pytest.mark.slow
def test_tables_have_the_accuracies_of_the_pipeline(get_checkpoint, tmp_path, capsys):
    rows = []
    for value in ("Quito", "Rome", "from Oslo"):
        rows += [make_toy_row(*template, lambda name, value=value: value) for template in TOY_TEMPLATES]
    write_rows(tmp_path / "validation.jsonl", rows)
    main([get_checkpoint("tagged"), "--data", str(tmp_path), "--sweep"])
    output = capsys.readouterr().out

    rows = load_data(tmp_path, "validation")
    nlu = NluPipeline(load_model(get_checkpoint("tagged")))
    cells = {line.split(" | ")[0]: line.split(" | ")[1:] for line in output.splitlines()}
    for name, rerank in [("tagger alone", False), ("default", None), ("verify all", True)]:
        frames = [Frame.parse(parse["frame"]) for parse in nlu([row.text for row in rows], rerank=rerank)]
        accuracy = 100 * sum(frame.matches(row.frame) for frame, row in zip(frames, rows, strict=True)) / len(rows)
        assert cells[f"| {name}"][1].startswith(f"{accuracy:.1f}")
    assert (cells["| tagger alone"][0], cells["| verify all"][0]) == ("0.0", "100.0")
    assert f"| 1.0 | 1.0 | 0.0 | no | {cells['| tagger alone'][1]} |" in output
