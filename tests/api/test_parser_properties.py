"""Generated input for the parsers: what is well formed is read exactly, and the rest is refused."""

import json
import math
import re
from decimal import Decimal
from fractions import Fraction

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fleetqueue.api import config, quantity, selectors, times
from fleetqueue.clusters import kubeconfig
from fleetqueue.kube.client import Endpoint

NUMBERS = st.decimals(0, 10**6, places=3).map(lambda number: f"{number:f}")
SCALES = {
    "": 1,
    "m": Fraction(1, 1000),
    "k": 10**3,
    "G": 10**9,
    "Ki": 2**10,
    "Ei": 2**60,
    "e2": 100,
}
SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": Decimal("1e-3"), "us": Decimal("1e-6")}


@given(NUMBERS, st.sampled_from(list(SCALES)))
def test_a_quantity_is_its_number_times_its_suffix(number, suffix):
    assert quantity.parse(number + suffix) == Fraction(number) * SCALES[suffix]


@given(st.text("0123456789.+eEimkKM", max_size=7))
def test_the_schema_and_the_parser_accept_the_same_quantities(text):
    if re.match(quantity.NON_NEGATIVE_PATTERN, text):
        assert quantity.parse(text) >= 0
    else:
        with pytest.raises(ValueError, match="is not a quantity"):
            quantity.parse(text)


@given(st.lists(st.tuples(NUMBERS, st.sampled_from(list(SECONDS))), min_size=1, max_size=4))
def test_a_duration_is_the_sum_of_its_terms(terms):
    want = sum(Decimal(number) * SECONDS[unit] for number, unit in terms)
    assert times.parse_duration("".join(map("".join, terms))) == pytest.approx(float(want))


@given(st.lists(st.sampled_from([*"19.hms -", "9" * 400]), max_size=6).map("".join))
def test_any_text_is_a_finite_duration_or_is_refused(text):
    try:
        assert 0 <= times.parse_duration(text) < math.inf
    except ValueError as error:
        assert "is not a duration" in str(error)


KEYS = st.sampled_from(["a", "in", "example.com/b-c"])
VALUES = st.sampled_from(["x", "notin", "1.2_3"])


@st.composite
def label_tests(draw):
    """A term as someone might type it, and whether it holds for some labels."""
    key, values = draw(KEYS), draw(st.lists(VALUES, min_size=1, max_size=3))
    gap = draw(st.sampled_from(["", " ", "\t "]))
    listed = f"{gap}({gap}{f'{gap},{gap}'.join(values)}{gap})"
    terms = {
        key: lambda labels: key in labels,
        f"!{gap}{key}": lambda labels: key not in labels,
        f"{key}{gap}={gap}{values[0]}": lambda labels: labels.get(key) == values[0],
        f"{key}{gap}=={gap}{values[0]}": lambda labels: labels.get(key) == values[0],
        f"{key}{gap}!={gap}{values[0]}": lambda labels: labels.get(key) != values[0],
        f"{key} in{listed}": lambda labels: labels.get(key) in values,
        f"{key} notin{listed}": lambda labels: labels.get(key) not in values,
    }
    term = draw(st.sampled_from(list(terms)))
    return gap + term + gap, terms[term]


@given(st.lists(label_tests(), max_size=3), st.dictionaries(KEYS, VALUES))
def test_a_selector_holds_when_all_its_terms_do(terms, labels):
    selector = selectors.parse_labels(",".join(text for text, _ in terms))
    assert selector.matches(labels) == all(holds(labels) for _, holds in terms)


@given(st.lists(st.sampled_from([*"a=!,() /é", " in ", " notin "]), max_size=10).map("".join))
def test_any_text_is_a_selector_or_is_refused_at_a_place_within_it(text):
    try:
        selectors.parse_labels(text)
    except ValueError as error:
        assert 1 <= int(re.match(r"at character (\d+): ", str(error))[1]) <= len(text) + 1


@st.composite
def saved(draw, document):
    """As one editor or another would leave it."""
    if draw(st.booleans()):
        text = json.dumps(document, indent=draw(st.sampled_from([None, 2, "\t"])))
    else:
        text = yaml.safe_dump(document, default_flow_style=draw(st.booleans()), width=10**6)
        text = draw(st.sampled_from(["", "---\n", "# note\n"])) + text
        text = text.replace("\n", draw(st.sampled_from(["\n", "  # note\n", "\n\n"])))
    text = text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    return text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))


ENDPOINTS = st.builds(
    Endpoint,
    server=st.sampled_from(["https://east.test", "https://[::1]:6443/k8s/c-1"]),
    authority=st.sampled_from([b"", b"-----BEGIN X-----\nx\n-----END X-----\n"]),
    token=st.text(st.characters(min_codepoint=33, max_codepoint=126), max_size=20),
)
CONTEXTS = st.sampled_from(["east", "arn:aws:eks:eu/1", "no", "1.10"])


@given(st.data(), st.dictionaries(CONTEXTS, ENDPOINTS, min_size=1))
def test_a_kubeconfig_gives_its_current_context_however_it_was_saved(data, endpoints):
    current = data.draw(st.sampled_from(list(endpoints)))
    document = yaml.safe_load(kubeconfig.render(endpoints)) | {"current-context": current}
    assert kubeconfig.parse(data.draw(saved(document))) == endpoints[current]


@given(saved({"multiKueue": {"origin": "east", "gcInterval": "2m"}, "webhook": {"port": 1443}}))
def test_a_configuration_reads_the_same_however_it_was_saved(data):
    parsed = config.parse(data)
    fleet = parsed.multi_kueue
    assert (fleet.origin, fleet.gc_interval, parsed.webhook.port) == ("east", 120, 1443)
