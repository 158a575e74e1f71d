"""The view's server over real TLS, with caches that the test fills and an API server's answers."""

import asyncio
import base64
import itertools
import ssl
from contextlib import ExitStack, asynccontextmanager
from types import SimpleNamespace

import aiohttp
import orjson
import pytest
import trustme
from aiohttp import web

from fleetqueue.api import config
from fleetqueue.api.config import Address
from fleetqueue.api.resources import CLUSTER_QUEUE, LOCAL_QUEUE, POD
from fleetqueue.api.view import RUN, START_ESTIMATE
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.integrations import registry
from fleetqueue.kube.transport import private_file
from fleetqueue.sandbox import pki
from fleetqueue.scheduler.backfill.forecast import Forecast
from fleetqueue.visibility import positions
from fleetqueue.visibility.server import reads
from fleetqueue.visibility.server.routes import FleetView
from fleetqueue.webhooks.certificates import Authority
from tests.builders import a_jobset, a_workload
from tests.table import table

USER = {"X-Remote-User": "ada", "X-Remote-Group": "ml", "X-Remote-Extra-Acme.com%2fteam": "a"}
RUNS = RUN.collection("ml")


class Cluster:
    """What replicas share: objects, the front proxy's settings, and access reviews."""

    def __init__(self):
        self.reviews, self.replicas, self.shut = [], [], set()
        self._versions = itertools.count(1)
        self.proxy, self.client_authority = pki.Authority("front-proxy"), b""

    async def request(self, _method, _path, body):
        self.reviews.append(body["spec"])
        namespace = body["spec"].get("resourceAttributes", {}).get("namespace", "")
        return {"status": {"allowed": body["spec"]["user"] == "ada" and namespace not in self.shut}}

    async def create(self, _, secret):
        data = {
            k: base64.b64encode(v.encode()).decode() for k, v in secret.pop("stringData").items()
        }
        self.store(lambda local: local.secrets, secret | {"data": data})

    update = create

    async def stream(self, *_):
        data = {
            "requestheader-client-ca-file": self.proxy.certificate.decode(),
            "client-ca-file": self.client_authority.decode(),
            "requestheader-allowed-names": '["front-proxy"]',
            "requestheader-username-headers": '["X-Remote-User"]',
            "requestheader-group-headers": '["X-Remote-Group"]',
            "requestheader-extra-headers-prefix": '["X-Remote-Extra-"]',
        }
        yield {"type": "ADDED", "object": {"data": data}}

    def store(self, store_of, obj, event="MODIFIED"):
        obj["metadata"] |= {"uid": obj["metadata"]["name"]}
        obj["metadata"]["resourceVersion"] = str(next(self._versions))
        for replica in self.replicas:
            store_of(replica.local).observe(event, orjson.loads(orjson.dumps(obj)))

    def workload(self, name, event="MODIFIED"):
        self.store(
            lambda local: local.workloads, a_workload().with_metadata(name=name).json(), event
        )


class Replica:
    def __init__(self, cluster):
        self.local = LocalCluster(cluster, config.parse(b""), "kueue-system", registry.ALL)
        self.identity = cluster.proxy.issue("front-proxy")
        self.tasks = []
        cluster.replicas.append(self)

    async def start(self, port):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        Authority.generate().issue_into(context, ["127.0.0.1"])
        self.url = f"https://127.0.0.1:{port}"
        self.view = FleetView(self.local, context, Address("127.0.0.1", port))
        app = web.Application()
        app.add_routes(self.view.routes)
        self.runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", port, ssl_context=context).start()
        self.tasks.append(asyncio.create_task(self.view.run()))

    def lead(self):
        async def no_estimates(_):
            return Forecast(0, {}, {})

        no_reasons = SimpleNamespace(version=0, explain=lambda keys: iter(()))
        leading = self.view.lead(Workers(self.local), no_estimates, no_reasons)
        self.tasks.append(asyncio.create_task(leading))

    @asynccontextmanager
    async def open(self, path, identity=None, body=None, **params):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        with ExitStack() as files:
            tls.load_cert_chain(private_file(files, b"".join(identity or self.identity)))
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(30)) as session,
            session.request(
                "GET" if body is None else "POST",
                self.url + path,
                json=body,
                params=params,
                headers=USER,
                ssl=tls,
            ) as response,
        ):
            yield response

    async def get(self, path, identity=None, **params):
        async with self.open(path, identity, **params) as response:
            return await response.json()


@pytest.fixture
async def cluster(unused_tcp_port_factory):
    cluster = Cluster()
    for _ in range(2):
        await Replica(cluster).start(unused_tcp_port_factory())
    cluster.store(lambda local: local.queue_config.cluster_queues, CLUSTER_QUEUE.new("gpus"))
    local_queue = LOCAL_QUEUE.new("ml/training", spec={"clusterQueue": "gpus"})
    cluster.store(lambda local: local.queue_config.local_queues, local_queue)
    for name in "abc":
        cluster.workload(name)
    yield cluster
    for replica in cluster.replicas:
        for task in replica.tasks:
            task.cancel()
        await replica.runner.cleanup()


@pytest.fixture
def leader(cluster):
    return cluster.replicas[0]


@pytest.fixture
async def led(leader):
    leader.lead()


def places(listed):
    return [(run["metadata"]["name"], run["status"].get("position")) for run in listed["items"]]


async def test_the_pages_of_a_list_show_one_moment(cluster, leader, led):
    first = await leader.get(RUNS, limit=2)
    cluster.workload("a", "DELETED")
    cluster.workload("d")
    assert places(await leader.get(RUNS)) == [("b", 1), ("c", 2), ("d", 3)]
    rest = await leader.get(RUNS, limit=2, **{"continue": first["metadata"]["continue"]})
    assert places(first) + places(rest) == [("a", 1), ("b", 2), ("c", 3)]
    assert rest["metadata"] == {"resourceVersion": first["metadata"]["resourceVersion"]}


async def test_a_long_list_is_written_in_parts(leader, led, monkeypatch):
    whole = await leader.get(RUNS)
    monkeypatch.setattr(reads, "ITEMS_A_WRITE", 2)
    assert await leader.get(RUNS) == whole


async def test_only_the_front_of_a_queue_has_positions(cluster, leader, led, monkeypatch):
    monkeypatch.setattr(positions, "MAX_POSITION", 2)
    assert places(await leader.get(RUNS)) == [("a", 1), ("b", 2), ("c", None)]
    cluster.workload("0")
    assert places(await leader.get(RUNS)) == [("0", 1), ("a", 2), ("b", None), ("c", None)]


@pytest.mark.parametrize(
    "params",
    [
        {"limit": "-1"},
        {"continue": "!"},
        {"labelSelector": "a b"},
        {"watch": 1, "resourceVersion": "x"},
    ],
)
async def test_a_malformed_parameter_is_a_bad_request(leader, led, params):
    assert (await leader.get(RUNS, **params))["reason"] == "BadRequest"


async def test_a_watch_past_the_limit_is_refused_and_lists_go_on(leader, led, monkeypatch):
    monkeypatch.setattr(reads, "MAX_WATCHERS", 1)
    async with leader.open(RUNS, watch="true") as first:
        refusal = await leader.get(RUNS, watch="true", timeoutSeconds=1)
        assert (first.status, refusal["code"]) == (200, 429)
        assert "which is the limit; close some" in refusal["message"]
        assert len((await leader.get(RUNS))["items"]) == 3


async def test_the_review_names_the_user_and_the_request(cluster, leader, led):
    await leader.get(RUNS, fieldSelector="metadata.name=a")
    [review] = cluster.reviews
    assert (review["user"], review["groups"]) == ("ada", ["ml"])
    assert review["extra"] == {"acme.com/team": ["a"]}
    wanted = {"verb": "list", "resource": "runs", "namespace": "ml", "name": "a"}
    assert wanted.items() <= review["resourceAttributes"].items()


@pytest.mark.parametrize("replica", [0, 1], ids=["leader", "standby"])
async def test_jobs_ahead_are_named_only_where_the_asker_may_list_runs(cluster, led, replica):
    queue = CLUSTER_QUEUE.new("gpus", spec={"namespaceSelector": {}})
    cluster.store(lambda local: local.queue_config.cluster_queues, queue)
    for name in ("art", "hr"):
        local_queue = LOCAL_QUEUE.new(f"{name}/training", spec={"clusterQueue": "gpus"})
        cluster.store(lambda local: local.queue_config.local_queues, local_queue)
        workload = a_workload().with_metadata(name=f"of-{name}", namespace=name).json()
        workload["spec"]["priority"] = 9
        cluster.store(lambda local: local.workloads, workload)
    cluster.shut = {"", "hr"}
    answer = await cluster.replicas[replica].get(f"{RUNS}/b/quota")
    ahead = answer["status"]["ahead"]
    assert [each["name"] for each in ahead["items"]] == ["of-art", "a"]
    assert (ahead["total"], ahead["hidden"]) == (3, 1)
    assert "hr" not in str(answer)
    assert all(review["groups"] == ["ml"] and review["extra"] for review in cluster.reviews)


async def test_only_the_present_front_proxy_is_believed(cluster, leader, led):
    assert (await leader.get(RUNS, cluster.proxy.issue("someone-else")))["code"] == 401
    cluster.proxy = pki.Authority("its successor")
    async with asyncio.timeout(30):
        while (await leader.get(RUNS)).get("code") != 401:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    assert (await leader.get(RUNS, cluster.proxy.issue("front-proxy")))["kind"] == "RunList"


@pytest.mark.parametrize("trusted", ["intermediate", "root"])
async def test_the_front_proxys_certificate_may_come_from_an_intermediate(
    cluster, leader, led, trusted
):
    def identity(authority):
        leaf = authority.issue_cert("localhost", common_name="front-proxy")
        return [leaf.private_key_and_cert_chain_pem.bytes()]

    root = trustme.CA()
    intermediate, clients = root.create_child_ca(), trustme.CA().create_child_ca()
    anchor = root if trusted == "root" else intermediate
    cluster.proxy = SimpleNamespace(certificate=anchor.cert_pem.bytes())
    cluster.client_authority = clients.cert_pem.bytes()
    async with asyncio.timeout(30):
        while (await leader.get(RUNS)).get("code") != 401:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    assert (await leader.get(RUNS, identity(intermediate)))["kind"] == "RunList"
    assert (await leader.get(RUNS, identity(clients)))["code"] == 401


async def test_any_replica_describes_every_kind_and_field_without_a_review(cluster, leader):
    def undescribed(schema, path):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield from () if field.get("description") else [f"{path}.{name}"]
            yield from undescribed(field, f"{path}.{name}")

    [entry] = (await leader.get("/openapi/v3"))["paths"].values()
    schemas = (await leader.get(entry["serverRelativeURL"]))["components"]["schemas"]
    assert cluster.reviews == []
    assert [path for name, each in schemas.items() for path in undescribed(each, name)] == []
    served = {r["kind"] for r in (await leader.get(RUN.root))["resources"] if "/" not in r["name"]}
    assert served <= {name.rpartition(".")[2] for name in schemas}
    assert (await leader.get("/openapi/v3", cluster.proxy.issue("someone-else")))["code"] == 401


async def test_without_a_leader_only_discovery_is_answered(leader):
    assert (await leader.get(RUNS))["code"] == 503
    assert (await leader.get(RUN.root))["kind"] == "APIResourceList"


async def test_a_relayed_watch_ends_with_its_leader_whose_versions_are_then_gone(cluster, led):
    standby = cluster.replicas[1]
    since = (await standby.get(RUNS))["metadata"]["resourceVersion"]
    async with standby.open(RUNS, watch="true", resourceVersion=since) as watch:
        cluster.workload("d")
        event = orjson.loads(await watch.content.readline())
        assert (event["type"], event["object"]["metadata"]["name"]) == ("ADDED", "d")
        standby.lead()  # the old leader's connection is still open, as if it had frozen
        with pytest.raises(aiohttp.ClientPayloadError):
            await watch.content.read()
    event = await standby.get(RUNS, watch="true", resourceVersion=since)
    assert (event["type"], event["object"]["code"]) == ("ERROR", 410)


class Pods:
    """A JobSet's Job and pod, beside those of an earlier JobSet of the same name and labels."""

    def __init__(self, uid_when_opened):
        self._uid_when_opened = uid_when_opened

    async def request(self, *_):
        return {"items": [self._owned("old-pod", "old-job"), self._owned("own-pod", "own-job")]}

    async def get(self, resource, key):
        if resource == POD:
            return {"metadata": {"uid": self._uid_when_opened}}
        name = key.removeprefix("ml/")
        return self._owned(name, {"old-job": "old-jobset", "own-job": "job-uid"}[name], "JobSet")

    @asynccontextmanager
    async def open(self, path, _params):
        async def chunks():
            yield path.encode()

        yield SimpleNamespace(status=200, content=SimpleNamespace(iter_any=chunks))

    def _owned(self, name, owner, kind="Job"):
        metadata = {"uid": name, "creationTimestamp": ""}
        reference = {"apiVersion": "batch/v1", "kind": kind, "name": owner, "uid": owner}
        metadata["ownerReferences"] = [reference | {"controller": True}]
        spec = {"nodeName": "node", "containers": [{"name": "main"}]}
        return POD.new(f"ml/{name}", metadata=metadata, spec=spec, status={"phase": "Running"})


LOGS = {
    "through its own Job": ("own-pod", 200, "/pods/own-pod/log"),
    "not once the name has passed to another pod": ("successor", 400, "has no pod yet"),
}


@table("uid_when_opened, code, text", LOGS)
async def test_a_jobsets_log_is_found(leader, led, uid_when_opened, code, text):
    job, local = a_jobset(), leader.local
    local.jobs.entry_for(job.obj).store.observe("ADDED", job.obj)
    local.workloads.observe("ADDED", a_workload(job).admitted().json())
    await leader.get(RUNS)  # by now it has announced itself, with the cluster's client
    local.client = Pods(uid_when_opened)
    async with leader.open(f"{RUN.path(job.workload_key)}/log") as response:
        assert response.status == code
        assert text in await response.text()


async def test_a_standby_passes_on_the_job_whose_start_is_asked_for(cluster, leader, led):
    standby, path = cluster.replicas[1], START_ESTIMATE.collection("ml")

    async def ask(body):
        async with standby.open(path, body=body) as response:
            return await response.json()

    async with asyncio.timeout(30):
        while (answer := await ask({})).get("code") == 503:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    assert answer["code"] == 400
    unknown_kind = {"apiVersion": "example.com/v1", "kind": "Task", "metadata": {"name": "a"}}
    answer = await ask({"spec": {"job": unknown_kind}})
    assert answer["status"]["estimate"]["reason"] == "NotForecast"
    asked = cluster.reviews[-1]["resourceAttributes"]
    assert (asked["verb"], asked["resource"], asked["namespace"]) == (
        "create",
        "startestimates",
        "ml",
    )
