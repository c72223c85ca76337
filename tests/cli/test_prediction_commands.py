"""`dualft parse` and `dualft generate`."""

import pytest


def test_parse_and_generate_print_the_pipeline_outputs(run_command, checkpoint_dir, nlu, nlg):
    texts = ["Fly to Oslo.", "Make it dark."]
    parse_result = run_command("parse", checkpoint_dir, "--top_k", 2, *texts)
    assert parse_result.status == 0
    assert parse_result.records == nlu(texts, top_k=2)

    frame_text = "[alarm; time: 7;]"
    generate_result = run_command("generate", checkpoint_dir, stdin=(parse_result.stdout + frame_text).encode())
    assert generate_result.status == 0
    assert generate_result.records == nlg([*nlu(texts), frame_text])


def test_parse_reports_each_invalid_line_and_parses_the_others(run_command, checkpoint_dir):
    stdin = b"\xef\xbb\xbfFly to Oslo.\r\n\r\n\xff\n" + b"x" * 3_000_000 + b"\nMake it dark."
    result = run_command("parse", checkpoint_dir, stdin=stdin)
    first_parse, empty_error, encoding_error, length_error, last_parse = result.records
    assert result.status == 2
    assert first_parse["text"] == "Fly to Oslo."
    assert last_parse["intent"] == "lights"
    assert empty_error == {"error": "the utterance is empty", "line": 2}
    assert "UTF-8" in encoding_error["error"]
    assert "too long" in length_error["error"]
    assert "line 2: the utterance is empty" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{tmp_path}/absent hello", "absent: no such"),
        ("{base_model} hello", "not a dualft checkpoint"),
        ("{checkpoint_dir} hello --num_beams 0", "num_beams"),
        ("{checkpoint_dir} hello --device abacus", "abacus"),
    ],
)
def test_parse_rejects_invalid_arguments(run_command, get_base_model, checkpoint_dir, tmp_path, arguments, message):
    arguments = arguments.format(tmp_path=tmp_path, checkpoint_dir=checkpoint_dir, base_model=get_base_model())
    result = run_command("parse", *arguments.split())
    assert (result.status, result.stdout) == (2, "")
    assert result.stderr.count("error:") == 1
    assert message in result.stderr
