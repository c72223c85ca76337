import pytest
import yaml

from dualft.data.bounded_yaml import MAX_DEPTH, compose_yaml, load_yaml


def build_alias_chain(level_count, template):
    lines = ["level0: &level0 {key: value}"]
    for level in range(1, level_count):
        lines.append(f"level{level}: &level{level} " + template.replace("ALIAS", f"*level{level - 1}"))
    return "\n".join(lines) + "\n"


OVER_LIMIT_CASES = {
    "exponential_aliases": (build_alias_chain(30, "[ALIAS, ALIAS, ALIAS]"), "aliases expand"),
    "exponential_merge_keys": (build_alias_chain(30, "{<<: [ALIAS, ALIAS, ALIAS]}"), "aliases expand"),
    "long_scalar_aliases": (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 100}]", "aliases expand"),
    "depth_through_aliases": (build_alias_chain(120, "[ALIAS]"), "nested too deeply"),
    "flow_depth": ("a: " + "[" * 500 + "]" * 500, "nested too deeply"),
    "block_depth": ("a:\n" + "- " * 100_000 + "x", "nested too deeply"),
    "recursive_alias": ("a: &a [*a]", "inside its own anchor"),
}


@pytest.mark.parametrize("case", OVER_LIMIT_CASES)
def test_input_over_limit_is_rejected(case, get_load_error):
    text, expected_message = OVER_LIMIT_CASES[case]
    for parse_yaml in (load_yaml, compose_yaml):
        with pytest.raises(yaml.YAMLError, match=expected_message):
            parse_yaml(text)
    assert expected_message in get_load_error("nlu.yml", "nlu: []\n" + text)


def test_input_within_limits_loads_like_safe_load():
    for text in (build_alias_chain(4, "{<<: ALIAS, list: [ALIAS, 3]}"), "[" * MAX_DEPTH + "]" * MAX_DEPTH, ""):
        assert load_yaml(text) == yaml.safe_load(text)
    assert load_yaml(b"a: [no, 06:42]", resolve_types=False) == {"a": ["no", "06:42"]}


@pytest.mark.parametrize("scalar", ["2027-13-45", "!!bool maybe", "!!timestamp x", "!!int ''"])
def test_invalid_typed_scalar_raises_yaml_error(scalar):
    with pytest.raises(yaml.YAMLError, match="invalid for its type"):
        load_yaml(f"a: {scalar}")


def test_rasa_examples_may_be_aliased(load_pairs):
    text = "nlu:\n- intent: a\n  examples: &shared |\n    - hi\n- intent: b\n  examples: *shared\n"
    assert load_pairs("nlu.yml", text) == [("hi", "[a;]"), ("hi", "[b;]")]
