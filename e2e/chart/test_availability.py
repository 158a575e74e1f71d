"""Two replicas, and what goes wrong with one of them or with their certificates."""

import base64
import json
import re
import signal
import ssl
from collections import Counter
from contextlib import suppress
from urllib.request import urlopen

import pytest
from cryptography import x509

from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.manifests import JOB, QUEUE_LABEL
from e2e.support.waiting import eventually
from fleetqueue.api import conditions
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import MUTATING_WEBHOOKS, POD, SECRET
from fleetqueue.sandbox.plan import HOST

BURST = 8


def roles(replicas):
    [leader] = eventually(lambda: [pod for pod in replicas if pod.leads()])
    [follower] = [pod for pod in replicas if pod is not leader]
    return leader, follower


def passes_the_webhook(team):
    metadata = {"labels": {QUEUE_LABEL: "q"}}
    job = JOB.new(team.key("probe"), metadata=metadata, spec=manifests.job_spec())
    return team.manager.create(JOB, job, dryRun="All")["spec"]["suspend"]


@pytest.mark.parametrize("fault", [signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP], ids=repr)
def test_no_job_is_lost_or_started_twice_when_the_leader_goes(team, worker, replicas, fault):
    leader, follower = roles(replicas)
    team.fleet(8, quota=0)
    jobs = [team.submit(f"job-{number}", seconds=0) for number in range(BURST)]

    def completed():
        return sum(conditions.is_true(j, "Complete") for j in team.manager.list(JOB, team.name))

    with worker.history(JOB, team.name) as remote, worker.history(POD, team.name) as pods:
        team.set_gpus(team.manager, 2)
        eventually(lambda: remote)
        leader.process.send_signal(fault)
        assert completed() < BURST
        eventually(follower.leads)
        if fault == signal.SIGSTOP:
            eventually(lambda: completed() >= BURST // 2)  # so that all it remembers is stale
            leader.process.send_signal(signal.SIGCONT)
            assert leader.process.wait(30) == 1
            # Which it sees first depends on whether it froze in the middle of a renewal.
            assert re.search("could not be renewed in time|taken by another replica", leader.log())
        for job in jobs:
            job.completes()
        eventually(lambda: worker.list(JOB, team.name), [])
    started = Counter(key_of(job) for event, job in remote if event == "ADDED")
    assert started == {job.key: 1 for job in jobs}
    assert sum(event == "ADDED" for event, _ in pods) == BURST
    assert leader.stop() == {signal.SIGTERM: 0, signal.SIGKILL: -9, signal.SIGSTOP: 1}[fault]
    assert passes_the_webhook(team)


def test_every_replica_answers_the_webhooks_from_its_own_caches(team, replicas):
    team.fleet(8)
    job = JOB.new(
        team.key("job"), metadata={"labels": {QUEUE_LABEL: "q"}}, spec=manifests.job_spec()
    )
    asked = {"uid": "1", "operation": "CREATE", "userInfo": {}, "object": job}
    review = json.dumps({"apiVersion": "admission.k8s.io/v1", "request": asked}).encode()
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    for pod in roles(replicas):
        with urlopen(
            f"https://{HOST}:{pod.webhook_port}/default-job", review, context=tls
        ) as reply:
            patch = json.loads(base64.b64decode(json.load(reply)["response"]["patch"]))
        assert {"op": "add", "path": "/spec/managedBy", "value": manifests.MULTIKUEUE} in patch


def test_the_authority_is_replaced_without_a_refused_request(team, manager, replicas):
    def serving():
        pems = (ssl.get_server_certificate((HOST, pod.webhook_port)) for pod in replicas)
        return {x509.load_pem_x509_certificate(pem.encode()) for pem in pems}

    old = serving()
    manager.delete(SECRET, "kueue-system/fleetqueue-webhook-ca")
    eventually(lambda: passes_the_webhook(team) and not serving() & old)

    # Emptied, as by a tool that replaces objects whole, the bundle comes back with the new alone.
    def bundle():
        return manager.get(MUTATING_WEBHOOKS, "fleetqueue")["webhooks"][0]["clientConfig"].get(
            "caBundle"
        )

    hooks = manager.get(MUTATING_WEBHOOKS, "fleetqueue")["webhooks"]
    for hook in hooks:
        del hook["clientConfig"]["caBundle"]
    manager.patch(MUTATING_WEBHOOKS, "fleetqueue", {"webhooks": hooks})
    eventually(bundle, manager.get(SECRET, "kueue-system/fleetqueue-webhook-ca")["data"]["tls.crt"])

    def is_trusted_again():
        with suppress(Refused):  # the API server reads its webhooks from a cache
            return passes_the_webhook(team)

    eventually(is_trusted_again)
