"""`submit` and `rerun`: what the flags make, and what becomes of it in a simulated fleet."""

import asyncio
import json
from collections import Counter
from types import SimpleNamespace

import pytest
import yaml

from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of, controller_of, dig, key_of, labels_of
from fleetqueue.api.resources import (
    CLUSTER_QUEUE,
    MULTIKUEUE_CLUSTER,
    RESOURCE_FLAVOR,
    SERVICE,
)
from fleetqueue.cli.fleet import waiting
from fleetqueue.cli.fleet.session import Failure, Session, Target
from fleetqueue.cli.fleet.submit import commands, creation, manifests, rerun, scripts
from fleetqueue.cli.fleet.submit.image_job import JobFlags
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import Client, Settings
from tests.apiserver.kinds import JOB
from tests.scenarios.gpu_lab import GpuLab, group
from tests.scenarios.lab import Lab, merge
from tests.simulation.network import Connection, Link
from tests.simulation.rules import SUBMISSION
from tests.table import table


class UsersConnection(Connection):
    async def send(self, request, timeout):
        if request.method == "POST" and request.path.endswith("/jobs"):
            job = json.loads(request.data)  # the simulation's rules tell jobs apart by this label
            job["metadata"]["labels"][SUBMISSION] = job["metadata"]["name"]
            request.data = json.dumps(job).encode()
        return await super().send(request, timeout)


def a_session(fleet, on="hub"):
    client = Client(Settings(), "", transport=UsersConnection(Link(fleet, "", fleet[on])))
    user = SimpleNamespace(client=client, context=on, namespace="ml")
    return Session(user, Target(None, None, None, False))


def submit(fleet, line, on="hub", given=None):
    """Runs the command's own parser and code, on virtual time."""
    flags = commands.submit.make_context("submit", line.split()).params
    job_flags, words = JobFlags.take_from(flags), flags.pop("words")
    jobs = given or creation.gather(None, words, job_flags)
    fleet.time.run(creation.submit(a_session(fleet, on), jobs, job_flags, **flags))
    fleet.settle()


def run_again(fleet, job, line=""):
    session, run = a_session(fleet), fleet.runs()[job]
    session.find = lambda _: asyncio.sleep(0, run)
    copy, awaited = fleet.time.run(rerun.copy_of(session, job))
    submit(fleet, line, given=[copy])
    return awaited


def container_of(job):
    return job["spec"]["template"]["spec"]["containers"][0]


def variables(job):
    return {each["name"]: each.get("value") for each in container_of(job)["env"]}


def test_variables_and_volumes_reach_the_container_as_they_were_typed(monkeypatch):
    monkeypatch.setenv("TOKEN", "a=b")
    env = "A=$(B) $C", "TOKEN", "EMPTY=", "MASTER_PORT=1"
    volumes = "data:/data:ro", "secret/keys:/keys"
    job = JobFlags("i", pods=1, env=env, volume=volumes).job([]).obj
    assert variables(job) == {
        "A": "$$(B) $$C",
        "TOKEN": "a=b",
        "EMPTY": "",
        "RANK": "0",
        "WORLD_SIZE": "1",
        "MASTER_ADDR": "localhost",
        "MASTER_PORT": "1",
    }
    assert job["spec"]["template"]["spec"]["volumes"] == [
        {"name": "volume-0", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "volume-1", "secret": {"secretName": "keys"}},
    ]
    assert container_of(job)["volumeMounts"] == [
        {"name": "volume-0", "mountPath": "/data", "readOnly": True},
        {"name": "volume-1", "mountPath": "/keys"},
    ]


@table(
    "flags, remedy",
    {
        "memory without a unit": ({"memory": "32"}, "32 means 32 bytes; write 32Gi or 32Mi"),
        "memory in thousandths": ({"memory": "512m"}, "0.512 bytes; write 512Gi or 512Mi"),
        "GPUs the other way round": ({"gpus": "8:h100"}, "write 8 or h100:8"),
        "a type alone": ({"gpus": "h100"}, "write 8 or h100:8"),
        "a variable that is not set": ({"env": ["UNSET_HERE"]}, "is not set here"),
        "a local directory": ({"volume": ["./data:/data"]}, "cannot be mounted"),
        "a relative mount": ({"volume": ["data:data"]}, "CLAIM:/PATH"),
    },
)
def test_a_flag_that_would_not_do_what_was_meant_is_refused(flags, remedy):
    with pytest.raises(Failure, match=remedy):
        JobFlags("i", **flags).job([])


@table(
    "name, saved, command",
    {
        "by its first line": ("a", b"#!/bin/sh\necho\n", ["/bin/sh"]),
        "with one argument": ("a", b"#! /bin/env -S x -u\necho\n", ["/bin/env", "-S x -u"]),
        "saved on Windows": ("a.sh", b"\xef\xbb\xbf#!/bin/bash\r\necho\r\n", ["/bin/bash"]),
        "by its suffix": ("a.py", b"\necho\n", ["python3"]),
    },
)
def test_a_script_is_run_as_a_file_by_its_interpreter(tmp_path, name, saved, command):
    (tmp_path / name).write_bytes(saved)
    job = JobFlags("i", script=str(tmp_path / name)).job(["--lr", "1"]).obj
    assert container_of(job)["command"] == [*command, f"/fleetqueue/{name}", "--lr", "1"]
    text = annotations_of(job["spec"]["template"])[names.SCRIPT_ANNOTATION]
    assert text.endswith("\necho\n") and text.isascii()


@table(
    "saved, cause",
    {
        "UTF-16": ("#!/bin/sh".encode("utf-16"), "not UTF-8"),
        "a program": (b"\x7fELF\0", "not UTF-8"),
        "empty": (b"\n", "is empty"),
        "too large": (b"#!/bin/sh\n" + b"#" * scripts.MAX_BYTES, "larger than 64 KiB"),
        "of no known language": (b"echo", "start it with a line such as"),
    },
)
def test_a_script_that_could_not_run_is_refused(tmp_path, saved, cause):
    (path := tmp_path / "script").write_bytes(saved)
    with pytest.raises(Failure, match=cause):
        scripts.read(str(path))


@table(
    "text, cause",
    {
        "a kind in capitals": ("kind: JOB\napiVersion: batch/v1", 'write "kind: Job"'),
        "a tab": ("kind: Job\nmetadata:\n\tname: a", r"line 3.* has a tab"),
        "indented by no-break spaces": ("metadata:\n\xa0\xa0name: a", "line 2.* no-break space"),
        "one after a colon": ("kind: Job\nmetadata:\n  name:\xa0a", "line 3.* no-break space"),
        "one after a value": ("kind: Job\xa0\nmetadata: {}", "line 1.* no-break space"),
    },
)
def test_a_fault_that_is_hard_to_see_in_a_file_is_named(tmp_path, text, cause):
    (path := tmp_path / "job.yaml").write_text(text)
    with pytest.raises(Failure, match=cause):
        manifests.read(str(path))


def test_an_array_runs_wherever_there_is_room_and_a_job_can_wait_for_all_of_it():
    with GpuLab() as lab:
        submit(lab, "--image i --name sweep --array 3 --gpus 8 -q nlp --label a=b --time 1d")
        members = [lab.manager.job(f"sweep-{index}") for index in range(3)]
        assert [variables(job)["FLEETQUEUE_ARRAY_INDEX"] for job in members] == ["0", "1", "2"]
        assert labels_of(members[0]).items() > {("a", "b"), (names.MAX_EXECUTION_LABEL, "86400")}
        assert {w for n in range(3) for w in lab.running_on(f"sweep-{n}")} == {"east", "west"}
        submit(lab, "--image i --name report --gpus 1 -q nlp --after sweep")
        for index in range(3):
            assert lab.running_on("report") == []
            lab.end_pods(f"sweep-{index}")
            lab.settle()
        assert lab.running_on("report")


def test_after_adds_to_the_order_that_a_file_gives_its_jobs():
    with Lab({"east": 8}) as fleet:
        fetch = fleet.add("fetch")
        pipeline = [JobFlags("i", gpus="1").job([]) for _ in range(2)]
        pipeline[0].obj["metadata"] = {"name": "prep"}
        pipeline[1].obj["metadata"] = {
            "name": "fit",
            "annotations": {names.AFTER_ANNOTATION: "prep"},
        }
        submit(fleet, "--after fetch", given=pipeline)
        fetch.complete()
        assert (fleet.running_on("prep"), fleet.running_on("fit")) == (["east"], [])


@pytest.mark.parametrize("dispatcher", [names.BEST_FIT, names.ALL_AT_ONCE])
def test_a_job_gets_the_gpus_and_the_worker_that_it_names(dispatcher):
    with GpuLab(config={"multiKueue": {"dispatcherName": dispatcher}}) as lab:
        submit(lab, "--image i --name fast --gpus H100:8 -q nlp")
        submit(lab, "--image i --name there --gpus a100:8 --cluster west -q nlp")
        nodes = [pod["spec"]["nodeName"] for j in ("fast", "there") for pod in lab["west"].pods(j)]
        assert [node[:9] for node in nodes] == ["west-h100", "west-a100"]
        with pytest.raises(Failure, match='"speech" has no "h100" GPUs; use one of a100'):
            submit(lab, "--image i --gpus h100:8 -q speech")
        typo = lab.add("typo", queue="nlp", annotations={names.FLAVOR_ANNOTATION: "h10"})
        assert 'is "h10", but ClusterQueue nlp has only a100, h100' in typo.why


def test_a_flavor_that_only_the_manager_has_stands_for_any_and_brings_its_vendor():
    with Lab({"east": 8}) as fleet:
        fleet.manager.create(RESOURCE_FLAVOR.new("any", spec={}))
        for cluster, queue, flavor in (("hub", "team", "any"), ("east", "gpus", "a100")):
            groups = [group(flavor, {"amd.com/gpu": 8})]
            merge(fleet[cluster], CLUSTER_QUEUE, queue, resourceGroups=groups)
        fleet.settle()
        submit(fleet, "--image i --name train --gpus any:2")
        assert container_of(fleet["east"].job("train"))["resources"]["limits"] == {
            "amd.com/gpu": "2"
        }


def test_the_pods_of_a_job_and_of_its_rerun_each_get_a_service_that_goes_with_the_job():
    with Lab({"east": 8}) as fleet:
        submit(fleet, "--image i --name 7b --pods 2 --gpus 1")
        with pytest.raises(Failure, match="job/7b exists"):
            submit(fleet, "--image i --name 7b --pods 2 --gpus 1")
        with pytest.raises(Failure, match="would run twice"):
            run_again(fleet, "7b")
        for name in ("7b", "again"):
            [service] = fleet["east"].list(SERVICE)
            subdomain = service["metadata"]["name"]
            assert subdomain[0].isalpha()
            assert service["spec"]["selector"] == {"batch.kubernetes.io/job-name": name}
            assert variables(fleet["east"].job(name))["MASTER_ADDR"] == f"{name}-0.{subdomain}"
            fleet.end_pods(name)
            fleet.settle()
            if name == "7b":
                run_again(fleet, name, "--name again")
            fleet.manager.delete(JOB, f"ml/{name}")
            fleet.settle()
        assert fleet.manager.list(SERVICE) + fleet["east"].list(SERVICE) == []


def test_a_job_waits_for_its_service_while_a_deleted_namesake_still_has_that():
    with Lab({"east": 8}) as fleet:
        submit(fleet, "--image i --name train --pods 2 --gpus 1")
        first, [service] = fleet.manager.job("train"), fleet.manager.list(SERVICE)
        fleet.manager.edit(
            SERVICE, key_of(service), lambda s: s["metadata"].update(finalizers=["a/b"])
        )
        fleet.manager.delete(JOB, "ml/train")
        fleet.settle()
        again = manifests.as_written(Job(BatchJob(), first), None).obj
        fleet.time.run(a_session(fleet).client.create(JOB, again))
        uid = fleet.manager.job("train")["metadata"]["uid"]
        fleet.advance(30)
        assert fleet.running_on("train") == []
        assert "ServiceNotCreated" in fleet.manager.events("train")
        fleet.manager.edit(SERVICE, key_of(service), lambda s: s["metadata"].update(finalizers=[]))
        fleet.advance(30)
        assert [controller_of(each)["uid"] for each in fleet.manager.list(SERVICE)] == [uid]
        assert (fleet.running_on("train"), len(fleet["east"].list(SERVICE))) == (["east"], 1)


@table("is_refused", {"a name that other pods look up": False, "a right that it lacks": True})
def test_a_job_says_why_the_operator_does_not_create_its_service(is_refused):
    with Lab({"east": 8}) as fleet:
        job = JobFlags("i", pods=2, gpus="1").job([]).obj
        job["metadata"] |= {"namespace": "ml", "name": "train", "labels": {names.QUEUE_LABEL: "q"}}
        job["spec"]["template"]["spec"]["subdomain"] = "job-pods-a" if is_refused else "postgres"
        fleet.manager.link_to("hub").forbidden.update([SERVICE] * is_refused)
        fleet.time.run(a_session(fleet).client.create(JOB, job))
        fleet.advance(5)
        assert fleet.manager.list(SERVICE) == []
        assert "ServiceNotCreated" in fleet.manager.events("train")


@table(
    "gpus, weight, want",
    {
        "evenly": ({"east": 8, "west": 8, "north": 8}, 0, {"east": 2, "west": 2, "north": 2}),
        "no job waits for a full worker": ({"east": 1, "west": 8}, 0, {"east": 1, "west": 5}),
        "a weight comes first": ({"east": 4, "west": 8}, 1, {"east": 4, "west": 2}),
    },
)
def test_an_array_is_spread_over_the_workers(gpus, weight, want):
    with Lab(gpus) as fleet:
        fleet.manager.annotate(MULTIKUEUE_CLUSTER, "east", names.WEIGHT_ANNOTATION, str(weight))
        fleet.settle()
        submit(fleet, "--image i --name sweep --array 6 --gpus 1")
        assert Counter(w for n in range(6) for w in fleet.running_on(f"sweep-{n}")) == want


def test_what_kubectl_prints_of_a_job_is_submitted_as_it_was_first_written(tmp_path):
    with GpuLab() as lab:
        first = lab.add("first", on="west", queue="nlp", gpus=8, ttlSecondsAfterFinished=900)
        assert dig(first.job(), "spec", "template", "spec", "nodeSelector") == {"gpu": "a100"}
        (path := tmp_path / "job").write_text(yaml.dump({"kind": "List", "items": [first.job()]}))
        submit(lab, f"{path} --name second", on="west")
        [pod], spec = lab["west"].pods("second"), lab["west"].job("second")["spec"]
        assert pod["spec"]["nodeSelector"] == {"gpu": "h100"}
        assert spec["ttlSecondsAfterFinished"] == 900
        assert first.uid() not in str(spec)


def test_waiting_ends_at_its_time_out_and_with_a_failed_predecessor():
    with Lab({"east": 8}) as fleet:
        with pytest.raises(waiting.TimedOut, match="gave up waiting for job/prep"):
            submit(fleet, "--image i --name prep --gpus 1 --wait --timeout 5s")
        assert fleet.running_on("prep") == ["east"]
        [pod] = fleet["east"].pods("prep")
        fleet.time.spawn(later(lambda: fleet["east"].kubelets.end(pod, "Failed")))
        with pytest.raises(Failure, match=r'job/train was stopped: .*"prep".* has failed'):
            submit(fleet, "--image i --name train --gpus 1 --after prep --wait")
        with pytest.raises(Failure, match='"prep" failed; `fleetqueue rerun`'):
            submit(fleet, "--image i --after prep")
        assert run_again(fleet, "train", "--dry-run") == ["prep"]


def test_a_time_out_tells_of_the_failures_in_an_array_that_is_larger_than_is_followed(monkeypatch):
    monkeypatch.setattr(waiting, "FOLLOWED_AT_ONCE", 1)
    with Lab({"east": 8}) as fleet:
        fleet.time.spawn(later(lambda: fleet.end_pods("sweep-1", "Failed")))
        with pytest.raises(Failure, match=r"sweep-1 failed.* waiting for job/sweep-0; nothing"):
            submit(fleet, "--image i --name sweep --array 2 --gpus 1 --wait --timeout 1m")


async def later(act):
    await asyncio.sleep(5)
    act()
