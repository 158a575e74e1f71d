"""Workers' kubeconfigs: what is accepted, what is refused, and that no error quotes one."""

import base64
import threading

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fleetqueue.api import config
from fleetqueue.api.documents import BadDocument
from fleetqueue.api.models.multikueue import KubeConfig
from fleetqueue.clusters import kubeconfig
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from tests.table import table

SECRET = "s3cret"
PEM = f"-----BEGIN X-----\n{SECRET}\n-----END X-----\n".encode()
DATA = base64.b64encode(PEM).decode()


def a_kubeconfig(cluster=None, user=None, **top):
    document = {
        "clusters": [{"name": "c", "cluster": {"server": "https://east.test", **(cluster or {})}}],
        "users": [{"name": "u", "user": {"token": SECRET, **(user or {})}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    return yaml.safe_dump(document | top).encode()


def backoff_(data):
    with pytest.raises(BadDocument) as raised:
        kubeconfig.parse(data)
    assert SECRET not in str(raised.value)
    assert "\n" not in str(raised.value)
    return raised.value


def test_inline_credentials_are_read_and_never_shown():
    user = {"client-certificate-data": DATA, "client-key-data": f"{DATA[:8]}\n{DATA[8:]}"}
    endpoint = kubeconfig.parse(a_kubeconfig({"certificate-authority-data": DATA}, user))
    assert (endpoint.server, endpoint.token) == ("https://east.test", SECRET)
    assert endpoint.authority == endpoint.certificate == endpoint.key == PEM
    assert SECRET not in repr(kubeconfig.parse(a_kubeconfig()))


@table(
    "data",
    {
        "a token with a line end": a_kubeconfig(user={"token": f"{SECRET}\n"}),
        "a sole context that is not current": a_kubeconfig(**{"current-context": ""}),
        "refused fields that are switched off": a_kubeconfig(
            {"insecure-skip-tls-verify": False}, {"exec": None, "tokenFile": ""}
        ),
    },
)
def test_what_tools_write_is_accepted(data):
    assert kubeconfig.parse(data) == kubeconfig.parse(a_kubeconfig())


REFUSED = [
    ("user", "exec", {"command": SECRET}),
    ("user", "auth-provider", {"name": SECRET}),
    ("user", "tokenFile", SECRET),
    ("user", "client-certificate", SECRET),
    ("user", "client-key", SECRET),
    ("user", "username", SECRET),
    ("user", "password", SECRET),
    ("user", "as", SECRET),
    ("cluster", "certificate-authority", SECRET),
    ("cluster", "insecure-skip-tls-verify", True),
]


@pytest.mark.parametrize("section, field, value", REFUSED, ids=[row[1] for row in REFUSED])
def test_a_field_that_runs_reads_or_trusts_too_much_is_refused(section, field, value):
    error = backoff_(a_kubeconfig(**{section: {field: value}}))
    assert isinstance(error, kubeconfig.InsecureKubeconfig)
    assert str(error).startswith(f"{section}s[0].{section}.{field} ")


ENCRYPTED = base64.b64encode(b"-----BEGIN ENCRYPTED PRIVATE KEY-----").decode()


@table(
    "data, cause",
    {
        "plain HTTP": (a_kubeconfig({"server": "http://east.test"}), "https://"),
        "a password in the URL": (a_kubeconfig({"server": f"https://a:{SECRET}@e.test"}), "server"),
        "a query in the URL": (a_kubeconfig({"server": f"https://e.test?t={SECRET}"}), "server"),
        "a bad port": (a_kubeconfig({"server": f"https://e.test:{SECRET}"}), "must be a URL"),
        "no scheme": (a_kubeconfig({"server": "east.test:6443"}), "must be a URL"),
        "an unknown proxy": (a_kubeconfig({"proxy-url": f"ftp://{SECRET}"}), "proxy-url"),
        "a token of two lines": (a_kubeconfig(user={"token": f"{SECRET}\nA: b"}), "one line"),
        "a token that is no text": (a_kubeconfig(user={"token": [SECRET]}), "users[0].user.token"),
        "a key alone": (a_kubeconfig(user={"client-key-data": DATA}), "given together"),
        "PEM without base64": (
            a_kubeconfig({"certificate-authority-data": PEM.decode()}),
            "base64",
        ),
        "a pass phrase": (
            a_kubeconfig(user={"client-certificate-data": DATA, "client-key-data": ENCRYPTED}),
            "client-key-data is encrypted",
        ),
        "an unknown context": (a_kubeconfig(**{"current-context": SECRET}), "current-context"),
        "no users": (a_kubeconfig(users=[]), "user"),
        "an empty file": (b"", "clusters"),
    },
)
def test_a_fault_is_named(data, cause):
    assert cause in str(backoff_(data))


@given(st.data())
def test_a_damaged_file_is_read_or_refused_and_never_quoted(data):
    whole = a_kubeconfig()
    start = data.draw(st.integers(0, len(whole)))
    end = data.draw(st.integers(start, start + 20))
    patch = data.draw(st.text("\"'{}[]:,&*!|>%@#-\n\t x", max_size=3)).encode()
    try:
        kubeconfig.parse(whole[:start] + patch + whole[end:])
    except BadDocument as error:
        assert SECRET not in str(error)


async def test_a_kubeconfig_is_not_parsed_on_the_event_loop(monkeypatch):
    def parse(_):
        threads.append(threading.current_thread())
        raise BadDocument("enough")

    local, threads = LocalCluster(None, config.parse(b""), "kueue-system", []), []
    local.secrets.summaries["kueue-system/east"] = b"large"
    monkeypatch.setattr(kubeconfig, "parse", parse)
    await Workers(local)._access(KubeConfig(location="east"))
    assert threads
    assert threading.current_thread() not in threads
