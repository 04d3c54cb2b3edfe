from fractions import Fraction

import pytest

from extender import InputError, format_duration, parse_duration, parse_quantity


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("250m", "1/4"),
        ("1.5Gi", 3 * 2**29),
        ("1e3", 1000),
        ("1E", 10**18),
        (".5k", 500),
        (0.1, "1/10"),
        ("0.1n", "1e-9"),
    ],
)
def test_quantities_are_exact(text, value):
    assert parse_quantity(text) == Fraction(value)


@pytest.mark.parametrize("text", ["", "1K", "1GB", "1 Gi", "1,5", "Mi", "1e"])
def test_a_misspelt_quantity_is_refused(text):
    with pytest.raises(InputError, match="not a quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("text", "seconds"), [("0s", 0), ("1.5ms", 0.0015), ("10s", 10), ("1m30s", 90), ("1h0m0s", 3600), ("-2s", -2)]
)
def test_durations_are_read_and_written_as_in_go(text, seconds):
    assert (parse_duration(text), format_duration(seconds)) == (seconds, text)


@pytest.mark.parametrize("text", ["", "5", "1d", "1 s", "9999999h"])
def test_a_bad_duration_is_refused(text):
    with pytest.raises(InputError, match="duration"):
        parse_duration(text)
