"""Makes many objects by writing straight to etcd. Submitting 50,000 jobs takes half an hour."""

import base64
import os
import subprocess
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from random import Random

import orjson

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
OBJECTS_A_TRANSACTION, BYTES_A_TRANSACTION = 120, 1_000_000  # etcd takes 128, and 1.5 MiB
VARIABLES, VARIABLE_BYTES = 1000, 200
FOLDERS = {"Job": "jobs", "Workload": "kueue.x-k8s.io/workloads", "Node": "minions", "Pod": "pods"}


def copies(arena: Arena, key: str, numbers: range, *, large: bool = False) -> Iterator[Json]:
    """Copies of a waiting job and its Workload that differ in size, labels and queue.

    The job's name must occur in nothing else of it. `large` ones have 200 KB of environment.
    """
    job = arena.manager.get(JOB, key)
    workload = arena.manager.get(WORKLOAD, Job(BatchJob(), job).workload_key)
    return (obj for number in numbers for obj in _twins(job, workload, number, large))


def store(arena: Arena, cluster: str, objects: Iterable[Json]) -> None:
    """The operator must be down while it has a job and not yet its Workload."""
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(bool)
        for transaction in _transactions(cluster, objects):  # made while the last one is sent
            sending.result()
            sending = pool.submit(_etcdctl, arena, "txn", text=transaction)
        sending.result()


def remove_large(arena: Arena, namespace: str) -> None:
    for kind, name in ("Job", "large-"), ("Workload", "job-large-"):
        prefix = f"/{arena.manager.name}/{FOLDERS[kind]}/{namespace}/{name}"
        _etcdctl(arena, "del", "--prefix", prefix)


def _environment(random: Random) -> list[Json]:
    """Random text, so that it is neither shared between jobs nor easy to compress."""
    text = base64.b64encode(random.randbytes(VARIABLES * VARIABLE_BYTES)).decode()
    named = ((f"VAR_{number:04}", number * VARIABLE_BYTES) for number in range(VARIABLES))
    return [{"name": n, "value": text[at + len(n) : at + VARIABLE_BYTES]} for n, at in named]


def _twins(job: Json, workload: Json, number: int, large: bool) -> Iterator[Json]:
    _, name = split_key(key_of(job))
    job_uid, workload_uid = (str(uuid.uuid5(uuid.NAMESPACE_OID, f"{k}{number}")) for k in "jw")
    text = orjson.dumps([job, workload]).decode().replace(job["metadata"]["uid"], job_uid)
    job, workload = orjson.loads(text.replace(name, f"{'large' if large else 'job'}-{number}"))
    # With the same one, all would count as finished once any had, as after a restore.
    _, _, rest = job["metadata"]["annotations"][names.SUBMISSION_ANNOTATION].partition("/")
    job["metadata"]["annotations"][names.SUBMISSION_ANNOTATION] = f"{number:016x}/{rest}"
    random = Random(number)
    queue, gpus = random.choice(QUEUES), random.randint(GPUS_A_WORKER // 2 + 1, GPUS_A_WORKER)
    asked = format_amounts({GPU: gpus, "cpu": random.randrange(1000, 32_000)})
    job["metadata"]["labels"] |= {QUEUE_LABEL: queue, "run": str(number)}
    stated = {"resources": {"limits": asked}} | ({"env": _environment(random)} if large else {})
    for template in (job["spec"]["template"], workload["spec"]["podSets"][0]["template"]):
        template["spec"]["containers"][0] |= stated
    workload["spec"]["queueName"] = queue
    workload["status"]["resourceRequests"][0]["resources"] = asked
    for condition in workload["status"]["conditions"]:
        if condition["type"] == QUOTA_RESERVED:
            condition["message"] = FOR_CAPACITY
    own = from_job.new_workload(Job(BatchJob(), job), from_job.Priorities(), ()).stored
    workload["metadata"] |= own["metadata"] | {"uid": workload_uid}
    yield from (job, workload)


def _transactions(cluster: str, objects: Iterable[Json]) -> Iterator[str]:
    puts, size = [], 0
    for obj in objects:
        obj["metadata"].pop("resourceVersion", None)
        text = orjson.dumps(orjson.dumps(obj).decode()).decode()
        puts.append(f"put /{cluster}/{FOLDERS[obj['kind']]}/{key_of(obj)} {text}\n")
        size += len(text)
        if len(puts) == OBJECTS_A_TRANSACTION or size > BYTES_A_TRANSACTION:
            yield f"\n{''.join(puts)}\n\n"
            puts, size = [], 0
    if puts:
        yield f"\n{''.join(puts)}\n\n"


def _etcdctl(arena: Arena, *arguments: str, text: str = "") -> None:
    sandbox = arena.provider.sandbox
    plan, state = sandbox.plan, sandbox.files.state
    access = f"--cacert={state}/etcd-ca.crt", f"--cert={state}/etcd.crt", f"--key={state}/etcd.key"
    subprocess.run(
        [plan.tools / "etcdctl", f"--endpoints={url(plan.etcd_port)}", *access, *arguments],
        input=text.encode(),
        env=os.environ | {"ETCDCTL_API": "3", "ETCDCTL_COMMAND_TIMEOUT": "60s", "NO_PROXY": "*"},
        stdout=subprocess.DEVNULL,
        check=True,
    )
