"""Kubernetes quantities."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetqueue.api import quantity
from tests.api.spellings import MISSPELLED, VALUES


@pytest.mark.parametrize("text, want", VALUES.items())
def test_every_spelling_is_read_exactly(text, want):
    assert quantity.parse(text) == want
    assert re.match(quantity.NON_NEGATIVE_PATTERN, str(text).strip())


@pytest.mark.parametrize(
    "text", [*MISSPELLED, "", None, True, "\N{FULLWIDTH DIGIT ONE}", "1e999999999", "9" * 200]
)
def test_anything_else_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="is not a quantity; write it like"):
        quantity.parse(text)


def test_a_negative_quantity_is_rounded_away_from_zero():
    assert quantity.parse("-0.1n") == -quantity.parse("1n")


@pytest.mark.parametrize(
    "resource, text, canonical",
    [
        ("cpu", "0.5", "500m"),
        ("cpu", "2000m", "2"),
        ("cpu", "1u", "1m"),
        ("cpu", "1000", "1k"),
        ("memory", "1.5Gi", "1536Mi"),
        ("memory", "1e9", "1G"),
        ("memory", "100m", "1"),
        ("hugepages-2Mi", "2048Ki", "2Mi"),
        ("nvidia.com/gpu", "1Ki", "1024"),
        ("gpu.memory", "4864Mi", "4864Mi"),
        ("gpu.memory", "1E", "1E"),
        ("nvidia.com/gpu", "0.0", "0"),
    ],
)
def test_quota_is_rounded_up_and_written_canonically(resource, text, canonical):
    assert quantity.format_units(resource, quantity.parse_units(resource, text)) == canonical


@given(
    st.sampled_from(["cpu", "memory", "nvidia.com/gpu"]),
    st.integers(0, 2**70),
    st.sampled_from([1000, 1024]),
    st.integers(0, 8),
)
def test_what_is_written_is_read_back(resource, digits, base, power):
    units = digits * base**power
    assert quantity.parse_units(resource, quantity.format_units(resource, units)) == units
