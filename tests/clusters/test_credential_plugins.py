import asyncio
import json
import sys
import time

import pytest

from fleetqueue.api.config import CredentialPlugin
from fleetqueue.clusters import credential_plugins
from fleetqueue.clusters.kubeconfig import InsecureKubeconfig
from fleetqueue.kube.client import Endpoint, Unreachable

SERVER = "https://east.example.com"


def listed(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return credential_plugins.Plugins(
        [CredentialPlugin(server=SERVER, command=command, env={"WHO": "me"})]
    )


def printing(**status):
    return f"print({json.dumps({'status': status})!r})"


@pytest.mark.parametrize(
    "endpoint",
    [
        Endpoint("https://west.example.com"),
        Endpoint(f"{SERVER}.example.net"),
        Endpoint(f"{SERVER}/other"),
        Endpoint(SERVER, token="its own"),
    ],
)
def test_a_plugin_serves_only_its_own_server_and_only_for_want_of_credentials(endpoint):
    assert listed("").complete(endpoint) == endpoint


def test_a_secret_cannot_send_a_plugins_token_through_a_proxy():
    with pytest.raises(InsecureKubeconfig, match="proxy-url"):
        listed("").complete(Endpoint(SERVER, proxy="http://proxy.example.net"))


async def test_one_run_serves_many_requests_and_the_next_comes_before_expiry(tmp_path, monkeypatch):
    script = """
import json, os, sys
with open(sys.argv[1], "a") as runs:
    runs.write(".")
    print(json.dumps({"status": {"token": f"{os.environ['WHO']}-{runs.tell()}"}}))
"""
    token = listed(script, tmp_path / "runs").complete(Endpoint(f"{SERVER}/")).token_source
    assert await asyncio.gather(token(), token(), token()) == ["me-1"] * 3
    later = time.time() + credential_plugins.LONGEST_REUSE + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert await token() == "me-1"  # still good, so nothing waits for the plugin
    async with asyncio.timeout(30):
        while await token() != "me-2":  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    "script, cause",
    [
        ("import sys; print('secret'); sys.exit(3)", "it exited with 3"),
        ("print('secret')", "it printed no ExecCredential"),
        (printing(token="secret\nHeader: x"), "it printed no ExecCredential"),
        (printing(token="secret", expirationTimestamp="2020-01-01T00:00:00Z"), "unexpired"),
    ],
)
async def test_a_failure_says_why_and_quotes_no_output(script, cause):
    with pytest.raises(Unreachable, match=cause) as failure:
        await listed(script).complete(Endpoint(SERVER)).token_source()
    assert "secret" not in str(failure.value)


async def test_a_plugin_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(credential_plugins, "TIMEOUT", 0.1)
    with pytest.raises(Unreachable, match="did not end"):
        await listed("import time; time.sleep(600)").complete(Endpoint(SERVER)).token_source()
