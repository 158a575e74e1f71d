"""What the operator relies on from an API server. It runs against a real one and the model.

A subclass supplies `client`, and an empty `namespace`. The real cluster has an operator and
Kubernetes' controllers, so these tests look only at what those leave alone.
"""

import asyncio
from contextlib import aclosing, contextmanager

import pytest

from fleetqueue.api.objects import dig, finalizers_of, is_deleting, key_of, with_metadata
from fleetqueue.api.resources import CONFIG_MAP, LEASE, POD, WORKLOAD
from fleetqueue.kube.client import ApiError
from tests.apiserver.kinds import JOB
from tests.table import table

HOLD = "example.com/hold"
T0, T1, T2 = (f"2026-01-01T00:00:0{second}Z" for second in range(3))
POD_SPEC = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}


class Api:
    def __init__(self, client, namespace):
        self.client, self.namespace = client, namespace

    def new(self, resource, name, metadata=None, **fields):
        return resource.new(f"{self.namespace}/{name}", metadata=metadata or {}, **fields)

    async def config_map(self, name="a", **metadata):
        return await self.client.create(CONFIG_MAP, self.new(CONFIG_MAP, name, metadata))

    async def job(self, **spec):
        spec = {"managedBy": "example.com/nobody", "template": {"spec": POD_SPEC}, **spec}
        return await self.client.create(JOB, self.new(JOB, "a", spec=spec))

    async def workload(self, **fields):
        spec = {"podSets": [{"template": {"spec": POD_SPEC}}], "unheardOf": 1}
        return await self.client.create(WORKLOAD, self.new(WORKLOAD, "a", spec=spec, **fields))

    async def pod(self, spec):
        """A real server refuses it until a controller has made the namespace's ServiceAccount."""
        async with asyncio.timeout(60):
            while True:
                try:
                    return await self.client.create(POD, self.new(POD, "a", spec=spec))
                except ApiError as error:
                    if error.code != 403:
                        raise
                await asyncio.sleep(0.05)

    async def list(self, **params):
        path = CONFIG_MAP.collection(self.namespace)
        return await self.client.request("GET", path, {"labelSelector": "team"} | params)

    async def delete(self, resource, obj, **options):
        return await self.client.request("DELETE", resource.path(key_of(obj)), body=options)

    async def events(self, since, count=None, resource=CONFIG_MAP, **params):
        """The first `count`, or all until the server ends the watch."""
        params |= {"watch": "true", "resourceVersion": since, "labelSelector": "team=red"}
        stream, found = self.client.stream(resource.collection(self.namespace), params, 30), []
        async with aclosing(stream):
            async for event in stream:
                found.append((event["type"], event["object"]))
                if len(found) == count:
                    break
        return found

    async def until(self, obj, holds):
        async with asyncio.timeout(60):
            while not holds(await self.client.get(CONFIG_MAP, key_of(obj))):  # noqa: ASYNC110
                await asyncio.sleep(0.05)


@contextmanager
def refused(code, reason=None):
    with pytest.raises(ApiError) as error:
        yield
    assert (error.value.code, reason and error.value.reason) == (code, reason), error.value


def version(obj):
    return int(obj["metadata"]["resourceVersion"])


def names(page):
    return [item["metadata"]["name"] for item in page["items"]]


def owned_by(owner, **more):
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": owner["metadata"]["name"]}
    return [reference | {"uid": owner["metadata"]["uid"], **more}]


def condition(kind, reason="Because"):
    return {
        "type": kind,
        "status": "True",
        "reason": reason,
        "message": "",
        "lastTransitionTime": T0,
    }


def having(*kinds, **status):
    return {"startTime": T1, "conditions": list(map(condition, kinds)), **status}


RED = {"team": "red"}
SUCCEEDED = "SuccessCriteriaMet", "Complete"
COMPLETE = having(*SUCCEEDED, completionTime=T2)
JOB_STATUSES = {
    "counters may rise": ({"failed": 1}, {"failed": 2, "succeeded": 1}, True),
    "failed may not fall": ({"failed": 2}, {"failed": 1}, False),
    "succeeded may not fall": ({"succeeded": 1}, {}, False),
    "active may fall": ({"active": 2, "ready": 2}, {"terminating": 2}, True),
    "no more are ready than active": ({}, {"active": 1, "ready": 2}, False),
    "the start may not move": ({"startTime": T0}, {"startTime": T1}, False),
    "nor be removed": ({"startTime": T0}, {}, False),
    "a job may complete at once": ({}, COMPLETE, True),
    "or fail at once": ({}, having("FailureTarget", "Failed"), True),
    "Complete needs its interim condition": ({}, having("Complete", completionTime=T2), False),
    "and so does Failed": ({}, having("Failed"), False),
    "it cannot do both": ({}, having("SuccessCriteriaMet", "FailureTarget"), False),
    "Complete needs a completionTime": ({}, having(*SUCCEEDED), False),
    "which needs Complete": ({}, having(completionTime=T2), False),
    "and is not before the start": ({}, COMPLETE | {"completionTime": T0}, False),
    "and does not move": (COMPLETE | {"completionTime": T1}, COMPLETE, False),
    "an end needs a start": ({}, {k: v for k, v in COMPLETE.items() if k != "startTime"}, False),
    "an end is not taken back": (having("FailureTarget", "Failed"), having("FailureTarget"), False),
    "nor is a decision": (having("FailureTarget"), having(), False),
    "a decided job may have pods": ({}, having("FailureTarget", terminating=1), True),
    "a finished one has none active": ({}, COMPLETE | {"active": 1}, False),
    "and none terminating": ({}, COMPLETE | {"terminating": 1}, False),
    "and none uncounted": ({}, COMPLETE | {"uncountedTerminatedPods": {"failed": ["u"]}}, False),
}


class Contract:
    @pytest.fixture
    def api(self, client, namespace):
        return Api(client, namespace)

    async def test_a_create_needs_a_namespace_and_a_free_name(self, api, client):
        first = await api.config_map()
        with refused(409, "AlreadyExists"):
            await api.config_map()
        with refused(404, "NotFound"):
            await client.create(CONFIG_MAP, CONFIG_MAP.new("no-such-namespace/a"))
        await api.delete(CONFIG_MAP, first)
        second = await api.config_map()
        assert second["metadata"]["uid"] != first["metadata"]["uid"]
        assert version(second) > version(first)

    async def test_an_update_needs_the_latest_version_and_one_that_changes_nothing_keeps_it(
        self, api, client
    ):
        old = await api.config_map()
        assert version(await client.update(CONFIG_MAP, old)) == version(old)
        new = await client.update(CONFIG_MAP, old | {"data": {"a": "1"}})
        assert version(new) > version(old)
        with refused(409, "Conflict"):
            await client.update(CONFIG_MAP, old | {"data": {"a": "2"}})
        await api.delete(CONFIG_MAP, new)
        with refused(404, "NotFound"):
            await client.update(CONFIG_MAP, new)

    async def test_a_delete_heeds_its_preconditions(self, api, client):
        old = await api.config_map()
        new = await client.update(CONFIG_MAP, old | {"data": {"a": "1"}})
        for wrong in ({"uid": "another"}, {"resourceVersion": str(version(old))}):
            with refused(409, "Conflict"):
                await api.delete(CONFIG_MAP, old, preconditions=wrong)
        right = {name: new["metadata"][name] for name in ("uid", "resourceVersion")}
        assert (await api.delete(CONFIG_MAP, old, preconditions=right))["kind"] == "Status"
        with refused(404, "NotFound"):
            await api.delete(CONFIG_MAP, old)

    async def test_a_dry_run_answers_with_defaults_and_stores_nothing(self, api, client):
        job = api.new(JOB, "b", spec={"template": {"spec": POD_SPEC}})
        spec = (await client.create(JOB, job, dry_run=True))["spec"]
        assert (spec["parallelism"], spec["completions"], spec["suspend"]) == (1, 1, False)
        assert await client.get(JOB, key_of(job)) is None

        job = await api.job(backoffLimit=1)
        patched = await client.request(
            "PATCH",
            JOB.path(key_of(job)),
            {"dryRun": "All"},
            body=[{"op": "remove", "path": "/spec/backoffLimit"}],
            content_type="application/json-patch+json",
        )
        assert patched["spec"]["backoffLimit"] == 6
        assert version(await client.get(JOB, key_of(job))) == version(job)

    async def test_the_pages_of_a_list_show_one_moment(self, api):
        _, _, last = [await api.config_map(name, labels=RED) for name in "bac"]
        first = await api.list(limit="2")
        await api.delete(CONFIG_MAP, last)
        await api.config_map("d", labels=RED)
        second = await api.list(limit="2", **{"continue": first["metadata"]["continue"]})
        assert (names(first), names(second)) == (["a", "b"], ["c"])
        assert version(first) == version(second) >= version(last)

    async def test_a_list_that_is_not_older_than_a_write_has_it_and_no_pages(self, api):
        *_, last = [await api.config_map(name, labels=RED) for name in "abc"]
        fresh = {"resourceVersion": str(version(last)), "resourceVersionMatch": "NotOlderThan"}
        assert sorted(names(await api.list(**fresh))) == ["a", "b", "c"]

    async def test_a_list_heeds_its_selectors(self, api):
        for name, labels in {"a": RED, "b": {"team": "blue"}, "c": {}}.items():
            await api.config_map(name, labels=labels)
        assert names(await api.list()) == ["a", "b"]
        assert names(await api.list(labelSelector="team=red")) == ["a"]
        assert names(await api.list(fieldSelector="metadata.name=b")) == ["b"]

    async def test_a_watch_replays_what_came_into_its_selection_and_left_it(self, api, client):
        obj = await api.config_map()
        since, versions = obj["metadata"]["resourceVersion"], []
        for labels in (RED, RED | {"size": "s"}, {}, {"size": "m"}, RED):
            obj = await client.update(CONFIG_MAP, with_metadata(obj, labels=labels))
            versions.append(version(obj))
        await api.delete(CONFIG_MAP, obj)
        *events, (end, last) = await api.events(since, 5)
        assert [(kind, version(obj)) for kind, obj in events] == [
            *zip(("ADDED", "MODIFIED", "DELETED"), versions, strict=False),
            ("ADDED", versions[-1]),
        ]
        assert events[2][1]["metadata"]["labels"] == RED | {"size": "s"}
        assert end == "DELETED"
        assert version(last) > versions[-1]

    async def test_a_watch_ends_with_a_bookmark_past_what_it_did_not_select(self, api):
        since = (await api.config_map())["metadata"]["resourceVersion"]
        params = {"allowWatchBookmarks": "true", "timeoutSeconds": "4"}
        # A real server tries to send it 2 s before the end, and does not promise to.
        for name in "bcdefgh":
            watching = asyncio.create_task(api.events(since, 1, **params))
            await asyncio.sleep(0.5)  # it sends none for what the watch has merely replayed
            await api.config_map(name)
            if events := await watching:
                break
        [(kind, bookmark)] = events
        assert (kind, version(bookmark) > int(since)) == ("BOOKMARK", True)

    async def test_a_watch_from_a_forgotten_version_is_told_so(self, api):
        # A real server remembers a kind from when it began to serve it, which for this is later.
        [(kind, status)] = await api.events("1", resource=WORKLOAD)
        assert (kind, status["code"]) == ("ERROR", 410)

    async def test_the_status_is_written_apart_and_only_the_spec_makes_a_generation(
        self, api, client
    ):
        job = await api.job()
        job = await client.update(JOB, with_metadata(job, labels=RED) | {"status": {"failed": 1}})
        assert (job["status"], job["metadata"]["generation"]) == ({}, 1)

        edited = job | {"spec": job["spec"] | {"suspend": True}, "status": {"failed": 1}}
        job = await client.update(JOB, edited, "/status")
        assert (job["status"], job["spec"]["suspend"]) == ({"failed": 1}, False)
        with refused(409, "Conflict"):
            await client.update(JOB, edited, "/status")

        job = await client.update(JOB, job | {"spec": edited["spec"], "status": {}})
        assert (job["status"], job["metadata"]["generation"]) == ({"failed": 1}, 2)

    async def test_a_custom_object_is_pruned_and_defaulted_and_starts_without_a_status(self, api):
        workload = await api.workload(status={"clusterName": "east"})
        [pod_set] = workload["spec"]["podSets"]
        assert (workload["spec"]["active"], pod_set["name"], pod_set["count"]) == (True, "main", 1)
        assert pod_set["template"] == {"spec": POD_SPEC}
        assert "unheardOf" not in workload["spec"]
        assert "status" not in workload

    async def test_a_finalizer_keeps_an_object_until_an_update_removes_it(self, api, client):
        obj = await api.config_map(finalizers=[HOLD], labels=RED)
        held = await api.delete(CONFIG_MAP, obj)
        assert is_deleting(held)
        assert held["metadata"]["deletionGracePeriodSeconds"] == 0
        with refused(422, "Invalid"):
            await client.update(CONFIG_MAP, with_metadata(held, finalizers=[HOLD, f"{HOLD}-too"]))
        last = await client.update(CONFIG_MAP, with_metadata(held, finalizers=[]))
        assert (is_deleting(last), finalizers_of(last)) == (True, [])
        assert await client.get(CONFIG_MAP, key_of(obj)) is None
        events = await api.events(obj["metadata"]["resourceVersion"], 2)
        assert [kind for kind, _ in events] == ["MODIFIED", "DELETED"]

    async def test_in_the_background_the_owner_goes_first(self, api):
        owner, other = await api.config_map("owner"), await api.config_map("other")
        shared = await api.config_map("b", ownerReferences=owned_by(owner) + owned_by(other))
        child = await api.config_map("a", ownerReferences=owned_by(owner))
        answer = await api.delete(CONFIG_MAP, owner, propagationPolicy="Background")
        assert answer["kind"] == "Status"
        await api.until(child, lambda found: found is None)
        assert await api.client.get(CONFIG_MAP, key_of(shared))

        late = await api.config_map("late", ownerReferences=owned_by(owner))
        await api.until(late, lambda found: found is None)

    async def test_in_the_foreground_the_owner_waits_for_those_that_block_it(self, api, client):
        owner = await api.config_map("owner")
        blocking, other = [
            await api.config_map(
                name, finalizers=[HOLD], ownerReferences=owned_by(owner, blockOwnerDeletion=blocks)
            )
            for name, blocks in (("a", True), ("b", False))
        ]
        held = await api.delete(CONFIG_MAP, owner, propagationPolicy="Foreground")
        assert finalizers_of(held) == ["foregroundDeletion"]
        for child in (blocking, other):
            await api.until(child, is_deleting)
        assert await client.get(CONFIG_MAP, key_of(owner))
        blocking = await client.get(CONFIG_MAP, key_of(blocking))
        await client.update(CONFIG_MAP, with_metadata(blocking, finalizers=[]))
        await api.until(owner, lambda found: found is None)

    async def test_a_pod_on_a_node_has_a_grace_period_and_is_evicted_by_its_uid(self, api, client):
        spec = POD_SPEC | {"nodeName": "no-such-node", "terminationGracePeriodSeconds": 9}
        pod = await api.pod(spec)

        def evict(uid):
            options = {"preconditions": {"uid": uid}}
            body = api.new(POD, "a", deleteOptions=options)
            body |= {"apiVersion": "policy/v1", "kind": "Eviction"}
            return client.request("POST", f"{POD.path(key_of(pod))}/eviction", body=body)

        with refused(409, "Conflict"):
            await evict("another")
        await evict(pod["metadata"]["uid"])
        assert (
            dig(await client.get(POD, key_of(pod)), "metadata", "deletionGracePeriodSeconds") == 9
        )
        await api.delete(POD, pod, gracePeriodSeconds=0)
        assert await client.get(POD, key_of(pod)) is None

    async def test_an_apply_creates_and_removes_only_what_its_manager_alone_has_set(
        self, api, client
    ):
        async def apply(manager, holder, **annotations):
            lease = api.new(
                LEASE, "a", {"annotations": annotations}, spec={"holderIdentity": holder}
            )
            return await client.apply(LEASE, lease, "", manager)

        await apply("first", "first", own="1", shared="1", taken="1", edited="1")
        lease = await apply("second", "second", shared="1", taken="2")
        assert lease["spec"] == {"holderIdentity": "second"}
        lease["metadata"]["annotations"] |= {"edited": "3", "added": "3"}
        await client.update(LEASE, lease)
        lease = await apply("first", "first")
        left = {"shared": "1", "taken": "2", "edited": "3", "added": "3"}
        assert lease["metadata"]["annotations"] == left
        assert version(await apply("first", "first")) == version(lease)

    async def test_a_lease_shows_when_each_manager_last_changed_it(self, api, client):
        async def renew(manager, at):
            own = {"annotations": {manager: "here"}}
            lease = api.new(LEASE, "a", own, spec={"renewTime": at.replace("Z", ".000000Z")})
            return await client.apply(LEASE, lease, "", manager)

        def stamps(lease):
            entries = lease["metadata"]["managedFields"]
            return {e["manager"]: e["time"] for e in entries if e["operation"] == "Apply"}

        await renew("first", T0)
        before = stamps(await renew("second", T1))
        await asyncio.sleep(1)
        lease = await renew("second", T2)
        del lease["metadata"]["managedFields"]
        lease["metadata"]["annotations"]["added"] = "1"
        after = stamps(await client.update(LEASE, lease))
        assert after.keys() == {"first", "second"}
        assert after["first"] == before["first"] <= before["second"] < after["second"]

    async def test_an_applied_status_merges_conditions_by_type(self, api, client):
        workload, fields = await api.workload(), {"nominatedClusterNames", "requeueState"}

        async def apply(manager, metadata=None, **status):
            patch = api.new(WORKLOAD, "a", metadata, status=status)
            stored = (await client.apply(WORKLOAD, patch, "/status", manager))["status"]
            ours = (c for c in stored.pop("conditions", ()) if c["type"].startswith("Test"))
            return {c["type"]: c["reason"] for c in ours}, stored.keys() & fields

        await apply("third", conditions=[condition("Finished")])  # the operator then keeps off
        both = [condition("TestA"), condition("TestB")]
        await apply("first", conditions=both, nominatedClusterNames=["x"])
        await apply("second", conditions=[condition("TestC")], requeueState={"count": 1})
        assert await apply("first", conditions=[condition("TestB", "Changed")]) == (
            {"TestB": "Changed", "TestC": "Because"},
            {"requeueState"},
        )
        assert await apply("second", conditions=[condition("TestC")]) == (
            {"TestB": "Changed", "TestC": "Because"},
            set(),
        )
        with refused(409, "Conflict"):
            await apply(
                "first", {"resourceVersion": str(version(workload))}, requeueState={"count": 2}
            )
        with refused(404, "NotFound"):
            await client.apply(WORKLOAD, api.new(WORKLOAD, "b", status={}), "/status")

    async def test_a_job_cannot_bring_the_selector_of_another(self, api, client):
        job = await api.job()
        uid = job["spec"]["selector"]["matchLabels"]["batch.kubernetes.io/controller-uid"]
        assert uid == job["metadata"]["uid"]
        with refused(422, "Invalid"):
            await client.create(JOB, api.new(JOB, "b", spec=job["spec"]))

    async def test_a_jobs_scheduling_can_change_only_while_it_is_suspended_and_has_no_start(
        self, api, client
    ):
        def placed(job, zone, **spec):
            template = job["spec"]["template"]
            template = template | {"spec": template["spec"] | {"nodeSelector": {"zone": zone}}}
            return client.update(JOB, job | {"spec": job["spec"] | spec | {"template": template}})

        job = await placed(await api.job(suspend=True), "a", suspend=False)
        job = await client.update(JOB, job | {"status": {"startTime": T0}}, "/status")
        job = await placed(job, "a", suspend=True)
        with refused(422, "Invalid"):
            await placed(job, "b")
        job = await placed(await client.update(JOB, job | {"status": {}}, "/status"), "b")
        with refused(422, "Invalid"):
            await placed(job, "b", managedBy="example.com/another")

    @table("before, after, is_allowed", JOB_STATUSES)
    async def test_a_jobs_status(self, api, client, before, after, is_allowed):
        job = await client.update(JOB, await api.job() | {"status": before}, "/status")
        if is_allowed:
            stored = await client.update(JOB, job | {"status": after}, "/status")
            assert stored["status"].keys() == after.keys()
        else:
            with refused(422, "Invalid"):
                await client.update(JOB, job | {"status": after}, "/status")
