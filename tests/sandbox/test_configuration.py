import pytest

from fleetqueue.sandbox import configuration, rights, tools

EMPTY = "namespace:", "fleetqueue:", "integrations:", "fleetqueue: {view: {enabled: }}"


@pytest.mark.parametrize("text", EMPTY)
async def test_an_empty_key_gives_the_operator_its_default_rights(helm, text):
    given = configuration.read(text.encode())
    assert await rights.of_operator(helm, given) == await rights.of_operator(helm, {})


@pytest.fixture(scope="module")
def helm():
    return tools.install()


def test_a_setting_that_is_off_or_zero_is_kept():
    text = b"{multiKueue: {gcInterval: 0, origin: }, fleetqueue: {view: {enabled: false}}}"
    kept = {"multiKueue": {"gcInterval": 0}, "fleetqueue": {"view": {"enabled": False}}}
    assert configuration.read(text) == kept
