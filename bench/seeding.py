"""Multiplies a waiting job by writing straight to etcd. Submitting 50,000 takes half an hour."""

import json
import os
import subprocess
import uuid
from collections.abc import Iterator

from bench.arena import Arena
from e2e.support.manifests import JOB
from fleetqueue.api.objects import Json, key_of, split_key
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.job import Job
from fleetqueue.sandbox.plan import url
from fleetqueue.workload import from_job

JOBS_A_TRANSACTION = 60  # etcd takes 128 operations


def multiply(arena: Arena, key: str, numbers: range) -> None:
    """The job's name must occur in nothing else of it. The manager's operator must be down."""
    job = arena.manager.get(JOB, key)
    workload = arena.manager.get(WORKLOAD, Job(BatchJob(), job).workload_key)
    for start in range(0, len(numbers), JOBS_A_TRANSACTION):
        batch = numbers[start : start + JOBS_A_TRANSACTION]
        _put(arena, [obj for number in batch for obj in _twins(job, workload, number)])


def _twins(job: Json, workload: Json, number: int) -> Iterator[Json]:
    _, name = split_key(key_of(job))
    text = json.dumps([job, workload]).replace(job["metadata"]["uid"], str(uuid.uuid4()))
    job, workload = json.loads(text.replace(name, f"job-{number}"))
    own = from_job.new_workload(Job(BatchJob(), job), from_job.Priorities(), ()).stored
    workload["metadata"] |= own["metadata"] | {"uid": str(uuid.uuid4())}
    for obj in (job, workload):
        del obj["metadata"]["resourceVersion"]
        yield obj


def _put(arena: Arena, objects: list[Json]) -> None:
    sandbox, folders = (
        arena.provider.sandbox,
        {"Job": "jobs", "Workload": "kueue.x-k8s.io/workloads"},
    )
    puts = (
        f"put /{arena.manager.name}/{folders[o['kind']]}/{key_of(o)} {json.dumps(json.dumps(o))}\n"
        for o in objects
    )
    plan, state = sandbox.plan, sandbox.files.state
    access = f"--cacert={state}/etcd-ca.crt", f"--cert={state}/etcd.crt", f"--key={state}/etcd.key"
    subprocess.run(
        [plan.tools / "etcdctl", f"--endpoints={url(plan.etcd_port)}", *access, "txn"],
        input=f"\n{''.join(puts)}\n\n".encode(),
        env=os.environ | {"ETCDCTL_API": "3", "ETCDCTL_COMMAND_TIMEOUT": "60s", "NO_PROXY": "*"},
        stdout=subprocess.DEVNULL,
        check=True,
    )
