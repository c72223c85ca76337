import pytest

from dualft.data import find_data_issues, load_data
from dualft.data.label_checks import LABEL_ISSUE_DESCRIPTIONS, log_label_issues

# The next example is on line 5.
NLU_PREFIX = "nlu:\n- intent: travel\n  examples: |\n    - to [NY](city:New York)\n"


def get_label_cases(data):
    return {issue.kind: issue.cases for issue in find_data_issues(data) if issue.kind in LABEL_ISSUE_DESCRIPTIONS}


@pytest.mark.parametrize(
    ("example", "expected_kind"),
    [
        ("to [Oslo] (city)", "malformed_markup"),
        ('to [Oslo] {"entity": "city"}', "malformed_markup"),
        ("to (Oslo)[city]", "malformed_markup"),
        ("to Oslo](city)", "malformed_markup"),
        ("to [Oslo(city)", "malformed_markup"),
        ("two [ticket](item)s", "partial_word_spans"),
        ("a re[booking](item)", "partial_word_spans"),
        ('to [Oslo][{"entity": "city"}, {"entity": "port"}]', "overlapping_spans"),
        ('by [bus]("vehicle")', "malformed_names"),
        ("to [Oslo](City)", "similar_names"),
        ("happy [ny](city:New Year)", "conflicting_synonyms"),
    ],
)
def test_label_issue_is_reported_with_line(write_file, caplog, example, expected_kind):
    path = write_file("nlu.yml", f"{NLU_PREFIX}    - {example}\n")
    data = load_data(path)
    cases_by_kind = get_label_cases(data)
    assert list(cases_by_kind) == [expected_kind]
    (case,) = cases_by_kind[expected_kind]
    assert f"{path}:5)" in case

    log_label_issues(data)
    (message,) = caplog.messages
    assert case in message
    assert "\n" not in message


@pytest.mark.parametrize(
    "example",
    ["to [Oslo](city), please", "[Oslo](city)'s port", "去[北京](city)吧", "$[5](price)", "hm [sic]", "[ny](to)"],
)
def test_valid_labels_are_not_reported(write_file, caplog, example):
    data = load_data(write_file("nlu.yml", f"{NLU_PREFIX}    - {example}\n"))
    log_label_issues(data)
    assert get_label_cases(data) == {}
    assert caplog.messages == []


def test_intent_spellings_and_missing_intents_are_reported(write_file):
    path = write_file("a.csv", "text,intent,slots\nhi,say_hi,\nhey,SayHi,\nyo,,\n")
    assert get_label_cases(load_data(path)) == {
        "similar_names": [f"intent 'say_hi' ({path}:2) and 'SayHi' ({path}:3)"],
        "missing_intents": [f"'yo' ({path}:4)"],
    }
