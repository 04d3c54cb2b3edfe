import decimal
import operator
from decimal import Decimal
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from extender import InputError, Node, NodeAffinityRules, Pod, Selector, format_duration, parse_duration, parse_quantity
from extender.testing import node, pod
from tests.properties.mutation import examples

EXACT = decimal.Context(prec=400)
SUFFIXES = {
    "n": "1e-9",
    "u": "1e-6",
    "m": "1e-3",
    "": 1,
    "k": "1e3",
    "M": "1e6",
    "G": "1e9",
    "T": "1e12",
    "P": "1e15",
    "E": "1e18",
    "Ki": 2**10,
    "Mi": 2**20,
    "Gi": 2**30,
    "Ti": 2**40,
    "Pi": 2**50,
    "Ei": 2**60,
    "e0": 1,
    "e3": 1000,
    "E+2": 100,
    "e-12": "1e-12",
}
NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "m": 6 * 10**10, "h": 36 * 10**11}
SIGNS = st.sampled_from(["", "+", "-"])
NUMBERS = st.from_regex(r"[0-9]{1,9}(\.[0-9]{0,12})?|\.[0-9]{1,12}", fullmatch=True)
QUANTITIES = st.tuples(NUMBERS, st.sampled_from(list(SUFFIXES)))

KEYS, VALUES = st.sampled_from(["a", "b", "example.com/c"]), st.sampled_from(["", "x", "y", "1", "07", "10"])
LABELS = st.dictionaries(KEYS, VALUES)
SET_RULES = st.one_of(
    st.tuples(KEYS, st.sampled_from(["In", "NotIn"]), st.lists(VALUES, min_size=1, max_size=3)),
    st.tuples(KEYS, st.sampled_from(["Exists", "DoesNotExist"]), st.just([])),
)
NODE_RULES = SET_RULES | st.tuples(KEYS, st.sampled_from(["Gt", "Lt"]), st.sampled_from([["1"], ["007"], ["9"]]))


def rounded_up(number, suffix):
    exact = EXACT.multiply(Decimal(number), Decimal(SUFFIXES[suffix]))
    return Fraction(exact.quantize(Decimal("1e-9"), decimal.ROUND_UP, EXACT))


@examples(200)
@given(SIGNS, QUANTITIES)
def test_a_quantity_agrees_with_decimal_arithmetic(sign, quantity):
    number, suffix = quantity
    assert parse_quantity(sign + number + suffix) == rounded_up(sign + number, suffix)


@examples(50)
@given(st.lists(QUANTITIES, min_size=1, max_size=3))
def test_containers_requests_are_summed_exactly_and_rounded_up_once(quantities):
    containers = [{"resources": {"requests": dict.fromkeys(("cpu", "memory"), "".join(each))}} for each in quantities]
    total = sum(rounded_up(*each) for each in quantities)
    expected = {name: min(-(-total * units // 1), 2**63 - 1) for name, units in (("cpu", 1000), ("memory", 1))}
    assert Pod.parse(pod(containers=containers)).requests == expected


@examples(200)
@given(st.text("0123456789.+-eEinumkKMGhsµ _٣\n", max_size=8) | st.text() | st.floats().map(str))
def test_any_text_is_a_quantity_or_a_duration_or_is_quoted_in_the_refusal(text):
    for parse in (parse_quantity, parse_duration):
        try:
            value = parse(text)
        except InputError as error:
            assert repr(text) in str(error)
        else:
            assert value <= 0 if text.strip().startswith("-") else value >= 0


@examples(150)
@given(SIGNS, st.lists(st.tuples(NUMBERS, st.sampled_from(list(NANOSECONDS))), min_size=1, max_size=3))
def test_a_duration_agrees_with_decimal_arithmetic(sign, terms):
    total = sum(int(EXACT.multiply(Decimal(number), NANOSECONDS[unit])) for number, unit in terms)
    try:
        seconds = parse_duration(sign + "".join(map("".join, terms)))
    except InputError:
        assert total >= 2**63
    else:
        assert total < 2**63
        assert seconds == int(f"{sign}{total}") / 1e9


@examples(150)
@given(st.integers(-(2**50), 2**50) | st.integers(-(2**32), 2**32).map(lambda seconds: seconds * 10**9))
def test_a_duration_reads_back_as_it_was_written(nanoseconds):
    assert parse_duration(format_duration(nanoseconds / 1e9)) == nanoseconds / 1e9


def holds(labels, key, name, values):
    if key not in labels:
        return name in ("NotIn", "DoesNotExist")
    if name in ("Gt", "Lt"):
        return labels[key].isdigit() and getattr(operator, name.lower())(int(labels[key]), int(values[0]))
    return {"In": labels[key] in values, "NotIn": labels[key] not in values, "Exists": True}.get(name, False)


def expressions(rules):
    return {"matchExpressions": [{"key": key, "operator": name, "values": values} for key, name, values in rules]}


@examples(200)
@given(st.dictionaries(KEYS, VALUES, max_size=1), st.lists(SET_RULES, max_size=2), LABELS)
def test_a_selector_agrees_with_a_naive_matcher_however_it_is_put_together(equalities, rules, labels):
    selector = Selector.parse({"matchLabels": equalities, **expressions(rules)})
    expected = equalities.items() <= labels.items() and all(holds(labels, *rule) for rule in rules)
    assert selector.matches(labels) == expected
    assert selector == Selector.parse(expressions(reversed(rules))) & Selector.of(equalities)


@examples(150)
@given(st.lists(st.lists(NODE_RULES, max_size=2), max_size=2), LABELS)
def test_node_affinity_agrees_with_a_naive_matcher(terms, labels):
    required = {"nodeSelectorTerms": list(map(expressions, terms))}
    rules = NodeAffinityRules.parse({"requiredDuringSchedulingIgnoredDuringExecution": required})
    expected = any(term and all(holds(labels, *rule) for rule in term) for term in terms)
    assert rules.required.matches(Node.parse(node("n", labels))) == expected


@examples(100)
@given(KEYS | st.text(), st.sampled_from(["In", "Exists", "Gt"]) | st.text(), st.lists(VALUES | st.text(), max_size=2))
def test_any_expression_is_refused_with_its_place_or_matches_as_written(key, name, values):
    try:
        selector = Selector.parse(expressions([(key, name, values)]))
    except InputError as error:
        assert str(error).startswith("selector: ")
    else:
        for labels in ({}, {key: "x"}, *({key: value} for value in values)):
            assert selector.matches(labels) == holds(labels, key, name, values)
