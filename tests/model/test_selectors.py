import pytest

from extender import InputError, Selector, Taint, Toleration


def expression(operator, *values, key="a"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("manifest", "matches"),
    [
        (None, [False, False, False]),
        ({}, [True, True, True]),
        ({"matchLabels": {"a": ""}}, [False, True, False]),
        (expression("In", "x", "y"), [False, False, True]),
        (expression("NotIn", "x"), [True, True, False]),
        (expression("Exists"), [False, True, True]),
        (expression("DoesNotExist"), [True, False, False]),
    ],
)
def test_a_missing_label_differs_from_an_empty_one(manifest, matches):
    assert [Selector.parse(manifest).matches(labels) for labels in ({}, {"a": ""}, {"a": "x"})] == matches


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (expression("in", "x"), "did you mean In"),
        (expression("Gt", "1"), "is not one of"),
        (expression("In"), "at least one value"),
        (expression("Exists", "x"), "takes no values"),
        (expression("Exists", key="a b"), "not a valid label key"),
        (expression("In", "x y"), "not a valid label value"),
    ],
)
def test_an_invalid_selector_is_refused(manifest, message):
    with pytest.raises(InputError, match=message):
        Selector.parse(manifest)


@pytest.mark.parametrize(
    ("toleration", "tolerates"),
    [
        (Toleration("k", value="v"), True),
        (Toleration("k", value="w"), False),
        (Toleration(operator="Exists"), True),
        (Toleration("other", "Exists"), False),
        (Toleration("k", "Exists", effect="NoExecute"), False),
    ],
)
def test_a_toleration_must_match_key_value_and_effect(toleration, tolerates):
    assert toleration.tolerates(Taint("k", "v")) is tolerates
