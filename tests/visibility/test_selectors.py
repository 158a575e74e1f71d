import pytest

from fleetqueue.api.selectors import parse_fields, parse_labels

LABELS = {"team": "ml", "example.com/tier": "gold", "empty": ""}
CASES = {
    "": True,
    "team=ml": True,
    "team == ml , example.com/tier": True,
    "team!=ml": False,
    "absent!=ml": True,
    "empty=": True,
    "absent=": False,
    "team in (web, ml),!absent": True,
    "team notin (web,ml)": False,
    "absent notin (web)": True,
    "!team": False,
}


@pytest.mark.parametrize("text, selected", CASES.items())
def test_labels_are_selected_as_kubectl_selects_them(text, selected):
    assert parse_labels(text).matches(LABELS) is selected


@pytest.mark.parametrize("text", ["a=b,", "a in b", "a in (b c)", "=b", "a=b=c", "a in (b", "é"])
def test_a_malformed_label_selector_is_answered_with_the_syntax(text):
    with pytest.raises(ValueError, match="write key=value"):
        parse_labels(text)


def test_a_fault_is_located():
    with pytest.raises(ValueError, match=r"^at character 13: 'c d' is not"):
        parse_labels("a in (x,y), c d")


def test_fields_are_tested_for_equality_and_only_known_ones():
    selector = parse_fields(
        "status.state!=Failed,status.cluster=", ["status.state", "status.cluster"]
    )
    assert selector.matches({"status.state": "Pending", "status.cluster": ""})
    assert not selector.matches({"status.state": "Running", "status.cluster": "east"})
    with pytest.raises(ValueError, match=r"'spec\.x' cannot be selected on; use status\.state"):
        parse_fields("spec.x=1", ["status.state"])
