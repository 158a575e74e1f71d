"""Makes many objects by writing straight to etcd. Submitting 50,000 jobs takes half an hour."""

import json
import os
import subprocess
import uuid
from collections.abc import Iterable, Iterator
from itertools import islice
from random import Random

from bench.arena import Arena
from e2e.support.manifests import GPU, JOB, QUEUE_LABEL
from fleetqueue.api import names
from fleetqueue.api.conditions import QUOTA_RESERVED
from fleetqueue.api.objects import Json, key_of, split_key
from fleetqueue.api.quantity import format_amounts
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.job import Job
from fleetqueue.sandbox.plan import url
from fleetqueue.scheduler.queue.verdicts import FOR_CAPACITY
from fleetqueue.workload import from_job

QUEUES = ("q", "second", "third")
GPUS_A_WORKER = 8
OBJECTS_A_TRANSACTION = 120  # etcd takes 128 operations
FOLDERS = {"Job": "jobs", "Workload": "kueue.x-k8s.io/workloads", "Node": "minions", "Pod": "pods"}


def multiply(arena: Arena, key: str, numbers: range) -> None:
    """Copies of a waiting job that differ in size, labels and queue.

    The job's name must occur in nothing else of it. The manager's operator must be down.
    """
    job = arena.manager.get(JOB, key)
    workload = arena.manager.get(WORKLOAD, Job(BatchJob(), job).workload_key)
    store(arena, arena.manager.name, (o for n in numbers for o in _twins(job, workload, n)))


def store(arena: Arena, cluster: str, objects: Iterable[Json]) -> None:
    remaining = iter(objects)
    while batch := list(islice(remaining, OBJECTS_A_TRANSACTION)):
        _put(arena, cluster, batch)


def _twins(job: Json, workload: Json, number: int) -> Iterator[Json]:
    _, name = split_key(key_of(job))
    text = json.dumps([job, workload]).replace(job["metadata"]["uid"], str(uuid.uuid4()))
    job, workload = json.loads(text.replace(name, f"job-{number}"))
    # With the same one, all would count as finished once any had, as after a restore.
    _, _, rest = job["metadata"]["annotations"][names.SUBMISSION_ANNOTATION].partition("/")
    job["metadata"]["annotations"][names.SUBMISSION_ANNOTATION] = f"{number:016x}/{rest}"
    random = Random(number)
    queue, gpus = random.choice(QUEUES), random.randint(GPUS_A_WORKER // 2 + 1, GPUS_A_WORKER)
    asked = format_amounts({GPU: gpus, "cpu": random.randrange(1000, 32_000)})
    job["metadata"]["labels"] |= {QUEUE_LABEL: queue, "run": str(number)}
    for template in (job["spec"]["template"], workload["spec"]["podSets"][0]["template"]):
        template["spec"]["containers"][0]["resources"] = {"limits": asked}
    workload["spec"]["queueName"] = queue
    workload["status"]["resourceRequests"][0]["resources"] = asked
    for condition in workload["status"]["conditions"]:
        if condition["type"] == QUOTA_RESERVED:
            condition["message"] = FOR_CAPACITY
    own = from_job.new_workload(Job(BatchJob(), job), from_job.Priorities(), ()).stored
    workload["metadata"] |= own["metadata"] | {"uid": str(uuid.uuid4())}
    yield from (job, workload)


def _put(arena: Arena, cluster: str, objects: list[Json]) -> None:
    sandbox = arena.provider.sandbox
    for obj in objects:
        del obj["metadata"]["resourceVersion"]
    puts = (
        f"put /{cluster}/{FOLDERS[o['kind']]}/{key_of(o)} {json.dumps(json.dumps(o))}\n"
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
