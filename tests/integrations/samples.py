"""Each kind's example, and the statuses that its own controller would write."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from fleetqueue.api.config.jobs import KindDescription
from fleetqueue.api.objects import clone
from fleetqueue.integrations import registry
from fleetqueue.integrations.described import Described

EXAMPLES = Path(__file__).parents[2] / "examples"
OWN_KINDS = yaml.safe_load((EXAMPLES / "kinds/own/values.yaml").read_text())["config"]["fleetqueue"]
KINDS = [*registry.ALL, Described(KindDescription.model_validate(OWN_KINDS["jobKinds"][0]))]


@cache
def _load(name):
    return list(yaml.load_all((EXAMPLES / f"{name}.yaml").read_text(), yaml.CSafeLoader))


def example(name):
    return [clone(obj) for obj in _load(name)]


def having(*types, **status):
    true = {"status": "True", "reason": "Test", "message": "why"}
    true["lastTransitionTime"] = "2026-01-01T00:00:00Z"
    return {"conditions": [{"type": each, **true} for each in types], **status}


class Sample(NamedTuple):
    example: str
    sizes: list[int]
    """Of its pod sets."""
    running: dict
    succeeded: dict | None
    failed: dict | None
    runtime: str | None = None
    """The example that has its pod templates."""

    @property
    def objects(self):
        """With the runtime that the webhook would record."""
        objects = example(self.example)
        return (
            [self.kind.with_runtime(*objects, *example(self.runtime))] if self.runtime else objects
        )

    @property
    def kind(self):
        return next(kind for kind in KINDS if kind.resource.describes(_load(self.example)[0]))


def _kubeflow(name, sizes):
    running = having("Running", replicaStatuses={"Worker": {"active": 2}})
    ended = [having(result, replicaStatuses={"Worker": {}}) for result in ("Succeeded", "Failed")]
    return Sample(f"kinds/{name}", sizes, running, *ended)


def _pods(name, sizes):
    ended = [{"phase": phase, "message": "why"} for phase in ("Succeeded", "Failed")]
    return Sample(f"kinds/{name}", sizes, having("Ready", phase="Running"), *ended)


def _replicated(name, count):
    idle = {"failed": 0, "succeeded": 0, "suspended": 0}
    return {"name": name, "active": count, "ready": count, **idle}


SAMPLES = {
    "job": Sample("job", [2], {"active": 2, "ready": 2}, having("Complete"), having("Failed")),
    "jobset": Sample(
        "jobset",
        [1, 4],
        {"replicatedJobsStatus": [_replicated("coordinator", 1), _replicated("trainers", 2)]},
        having("Completed"),
        having("Failed"),
    ),
    "jaxjob": _kubeflow("jaxjob", [2]),
    **{
        name: _kubeflow(name, [1, 2])
        for name in ("mpijob", "paddlejob", "pytorchjob", "tfjob", "xgboostjob")
    },
    "trainjob": Sample(
        "kinds/trainjob",
        [2],
        {"jobsStatus": [_replicated("node", 1)]},
        having("Complete"),
        having("Failed"),
        runtime="kinds/training-runtime",
    ),
    "raycluster": Sample("kinds/raycluster", [1, 2], {"state": "ready"}, None, None),
    "rayjob": Sample(
        "kinds/rayjob",
        [1, 2, 1],
        {"jobDeploymentStatus": "Running", "rayClusterStatus": {"state": "ready"}},
        {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED", "message": "why"},
        {"jobDeploymentStatus": "Failed", "jobStatus": "FAILED", "message": "why"},
    ),
    "rayservice": Sample(
        "kinds/rayservice", [1, 2], having("Ready", numServeEndpoints=3), None, None
    ),
    "appwrapper": Sample(
        "kinds/appwrapper",
        [2],
        having("QuotaReserved", "ResourcesDeployed", "PodsReady", phase="Running"),
        {"phase": "Succeeded"},
        {"phase": "Failed"},
    ),
    "sparkapplication": Sample(
        "kinds/sparkapplication",
        [1, 2],
        {"applicationState": {"state": "RUNNING"}, "executorState": dict.fromkeys("ab", "RUNNING")},
        *(
            {"applicationState": {"state": s, "errorMessage": "why"}}
            for s in ("COMPLETED", "FAILED")
        ),
    ),
    "pod": _pods("pod", [1]),
    "pod-group": _pods("pod-group", [1, 2]),
    "own": Sample(
        "kinds/own/simulation",
        [2],
        {"runningRanks": 2},
        {"phase": "Converged", "message": "why"},
        {"phase": "Crashed", "message": "why"},
    ),
}
