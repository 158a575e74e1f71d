"""Which database an operator takes, and how the chart gives it one."""

import os

import pytest

from fleetqueue.api import config
from fleetqueue.api.documents import BadDocument
from fleetqueue.app import history
from fleetqueue.app.startup import Fatal, Options
from tests.deploy.test_chart import configuration_in, render
from tests.table import table

URL = "postgresql://ada:hunter2@db/history"


def options(setting="", kubeconfig="file"):
    parsed = config.parse(f"fleetqueue: {{history: {{{setting}}}}}".encode())
    return Options(parsed, kubeconfig, webhook_address=config.Address("127.0.0.1", 9443))


@table(
    "setting, kubeconfig, secret, want",
    {
        "outside a cluster, a file": ("", "file", "", None),
        "unless it is turned off": ("database: ''", "file", "", ""),
        "in a pod, none": ("", None, "", ""),
        "a Secret that was made from a file": ("database: ''", None, f"{URL}\r\n", URL),
    },
)
def test_the_database(monkeypatch, setting, kubeconfig, secret, want):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv(history.VARIABLE, secret)
    assert history.chosen_url(options(setting, kubeconfig)) == want
    assert history.VARIABLE not in os.environ


async def test_the_default_file_is_one_for_each_cluster_and_private(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    await history.archive(None, "1234").call(lambda store: store.expire(0))
    assert (tmp_path / "fleetqueue/history-1234.db").stat().st_mode & 0o777 == 0o600


def test_a_bad_url_is_refused_without_being_repeated(monkeypatch):
    bad = URL.replace("postgresql", "mysql")
    with pytest.raises(BadDocument, match="history.database: .*postgresql://") as in_file:  # noqa: RUF043
        options(f"database: '{bad}'")
    monkeypatch.setenv(history.VARIABLE, bad)
    with pytest.raises(Fatal, match=history.VARIABLE) as in_secret:
        history.chosen_url(options())
    assert "hunter2" not in f"{in_file.value} {in_secret.value}"


def test_the_chart_takes_a_secret_or_a_volume_and_grants_the_outbox_only_then():
    none, secret = render(), render(history={"secret": {"name": "db-app"}})
    volume = render(history={"volume": {"enabled": True}}, replicas=1)
    assert [("Role", "fleetqueue-history") in each for each in (none, secret, volume)] == [0, 1, 1]
    [operator] = secret["Deployment", "fleetqueue"]["spec"]["template"]["spec"]["containers"]
    source = {"secretKeyRef": {"name": "db-app", "key": "uri"}}
    assert {"name": history.VARIABLE, "valueFrom": source} in operator["env"]
    spec = volume["Deployment", "fleetqueue"]["spec"]
    mount = spec["template"]["spec"]["containers"][0]["volumeMounts"][-1]["mountPath"]
    assert configuration_in(volume).fleetqueue.history.database == f"sqlite:///{mount}/history.db"
    assert {"name": "SQLITE_TMPDIR", "value": mount} in spec["template"]["spec"]["containers"][0][
        "env"
    ]
    assert spec["strategy"] == {"type": "Recreate"}
    claim = volume["PersistentVolumeClaim", "fleetqueue-history"]
    assert claim["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}


@table(
    "values, want",
    {
        "a volume for two replicas": ({"history": {"volume": {"enabled": True}}}, "replicas to 1"),
        "two databases": (
            {"history": {"volume": {"enabled": True}, "secret": {"name": "a"}}},
            "set only one",
        ),
        "a password in the open": (
            {"config": {"fleetqueue": {"history": {"database": URL}}}},
            "put the URL in a Secret",
        ),
    },
)
def test_the_chart_refuses(values, want):
    with pytest.raises(Exception, match=want):
        render(**values)
