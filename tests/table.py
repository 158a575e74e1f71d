"""Tables of cases, each named by a sentence."""

import pytest


def table(columns, cases):
    return pytest.mark.parametrize(columns, cases.values(), ids=cases)
