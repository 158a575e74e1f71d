"""The rights of a sandbox's operators. They are the chart's, so a rule that it lacks shows here."""

import asyncio
from pathlib import Path

import orjson
import yaml

from fleetqueue.admin import access
from fleetqueue.api import config
from fleetqueue.api.objects import Json, dig
from fleetqueue.sandbox import SandboxError, manifests
from fleetqueue.sandbox.plan import NAMESPACE
from fleetqueue.sandbox.programs import MANAGER_USER, OPERATOR_USER

# Outside a cluster, the operator itself makes what leads the API server to it.
_SELF_REGISTRATION = [
    access.rule(group, resources, "get create patch delete")
    for group, resources in (
        ("admissionregistration.k8s.io", "mutatingwebhookconfigurations"),
        ("admissionregistration.k8s.io", "validatingwebhookconfigurations"),
        ("admissionregistration.k8s.io", "validatingadmissionpolicies"),
        ("admissionregistration.k8s.io", "validatingadmissionpolicybindings"),
        ("apiregistration.k8s.io", "apiservices"),
        ("", "services"),
    )
]


async def of_operator(tools: Path, configuration: Json) -> list[Json]:
    drains_nodes = dig(configuration, "fleetqueue", "drain", "nodes") is not False
    keeps = bool(dig(configuration, "fleetqueue", "history", "database"))
    helm = await asyncio.create_subprocess_exec(
        *(tools / "helm", "template", "fleetqueue", manifests.shipped("charts") / "fleetqueue"),
        *(f"--namespace={NAMESPACE}", "--values=-", "--set=replicas=1,crds.install=false"),
        f"--set=config.fleetqueue.drain.nodes={drains_nodes}",  # the operator's default
        *(["--set=history.secret.name=any", "--set=config.fleetqueue.history.database="] * keeps),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    rendered, fault = await helm.communicate(orjson.dumps({"config": configuration}))
    if helm.returncode:
        raise SandboxError(f"helm cannot render the chart: {' '.join(fault.decode().split())}")
    documents = yaml.load_all(rendered, yaml.CSafeLoader)
    objects = [obj for obj in documents if obj and obj["apiVersion"] == access.RBAC]
    subject = access.user(OPERATOR_USER)
    return objects + access.granted("fleetqueue-sandbox", _SELF_REGISTRATION, subject)


def of_manager_on_workers(configuration: Json) -> list[Json]:
    """What `fleetqueue join` would add to examples/fleet/worker-access.yaml."""
    usual = access.rules(config.Configuration())
    rules = [
        rule
        for rule in access.rules(config.parse(orjson.dumps(configuration)))
        if rule not in usual
    ]
    return access.granted(f"{MANAGER_USER}-configured", rules, access.user(MANAGER_USER))
