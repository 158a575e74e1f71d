"""The Job that `submit --image` describes."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from fleetqueue.api import names, quantity
from fleetqueue.api.objects import Json, clone, labels_of, put
from fleetqueue.cli.fleet.session import Failure, checked_name
from fleetqueue.cli.fleet.submit import ranks, scripts
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.job import Job

GPU = "nvidia.com/gpu"
LEAST_MEMORY = 4 * 2**20  # no container starts with less
_GPUS = re.compile(r"(?:([^:]+):)?([0-9]{1,9})")
_VARIABLE = re.compile(r"[-._a-zA-Z][-._a-zA-Z0-9]*")
_VOLUME = re.compile(r"(?:(pvc|configmap|secret)/)?([^:/.~][^:/]*):(/[^:]*)(?::(ro|rw))?")


@dataclass(frozen=True)
class JobFlags:
    """The flags that describe a job without a file."""

    image: str | None = None
    pods: int | None = None
    gpus: str | None = None
    cpu: str | None = None
    memory: str | None = None
    script: str | None = None
    env: Sequence[str] = ()
    volume: Sequence[str] = ()
    array: int | None = None

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> "JobFlags":
        return cls(**{field.name: flags.pop(field.name) for field in fields(cls)})

    @property
    def given(self) -> list[str]:
        return [f"--{flag}" for flag, value in vars(self).items() if value not in (None, ())]

    def job(self, command: Sequence[str]) -> Job:
        flavor, gpus = self._gpus()
        resources = {"requests": self._requests(), "limits": {GPU: str(gpus)} if gpus else {}}
        container: Json = {"name": "main", "image": self.image, "resources": resources}
        template: Json = {"spec": {"restartPolicy": "Never", "containers": [container]}}
        mounted = [_volume(f"volume-{n}", text) for n, text in enumerate(self.volume)]
        if self.script:
            script = scripts.read(self.script)
            template["metadata"] = {"annotations": {names.SCRIPT_ANNOTATION: script.text}}
            mounted.append(script.mounted)
            command = [*script.command, *command]
        container["command"] = list(map(_literal, command))
        variables = dict(map(_variable, self.env))
        put(container, "env", [{"name": k, "value": _literal(v)} for k, v in variables.items()])
        put(container, "volumeMounts", [mount for _, mount in mounted])
        put(template["spec"], "volumes", [volume for volume, _ in mounted])
        pods = self.pods or 1
        spec = {"template": template, "parallelism": pods, "completions": pods, "backoffLimit": 0}
        metadata: Json = {"generateName": "job-"}
        put(metadata, "annotations", flavor and {names.FLAVOR_ANNOTATION: flavor})
        typed = {"apiVersion": BatchJob.resource.api_version, "kind": BatchJob.resource.kind}
        obj = {**typed, "metadata": metadata, "spec": spec}
        if self.pods:
            ranks.add_to(obj)
        return Job(BatchJob(), obj)

    def _gpus(self) -> tuple[str | None, int]:
        match = _GPUS.fullmatch("0" if self.gpus is None else self.gpus)
        if not match or (match[1] and not int(match[2])):
            raise Failure(f"--gpus: {self.gpus!r} is no number of GPUs; write 8 or h100:8")
        return match[1] and checked_name("--gpus", match[1].lower()), int(match[2])

    def _requests(self) -> dict[str, str]:
        requests = {name: amount for name in ("cpu", "memory") if (amount := getattr(self, name))}
        for name, text in requests.items():
            try:
                amount = quantity.parse(text)
            except ValueError as error:
                raise Failure(f"--{name}: {error}") from None
            if name == "memory" and 0 < amount < LEAST_MEMORY:
                number = re.sub("[a-zA-Z]+$", "", text)
                size = f"{float(amount):.10g} bytes"
                raise Failure(f"--memory: {text} means {size}; write {number}Gi or {number}Mi")
        return requests


def as_array(job: Job, size: int) -> list[Job]:
    """`job` has its name, which becomes the array's."""
    name, members = job.obj["metadata"]["name"], []
    for index in range(size):
        obj = clone(job.obj)
        obj["metadata"]["name"] = f"{name}-{index}"
        obj["metadata"]["labels"] = labels_of(obj) | {names.ARRAY_LABEL: name}
        place = {"FLEETQUEUE_ARRAY_INDEX": index, "FLEETQUEUE_ARRAY_SIZE": size}
        [container] = obj["spec"]["template"]["spec"]["containers"]
        own = [each for each in container.get("env", ()) if each["name"] not in place]
        container["env"] = [*({"name": k, "value": str(v)} for k, v in place.items()), *own]
        members.append(Job(job.kind, obj))
    return members


def _literal(word: str) -> str:
    """Kubernetes expands $(NAME) in a command or a variable, and turns $$ into $."""
    if word.encode(errors="replace").decode() != word:
        raise Failure("An argument or a variable is not UTF-8 text; put such bytes on a volume")
    return word.replace("$", "$$") if "$(" in word or "$$" in word else word


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not _VARIABLE.fullmatch(name):
        raise Failure(f"--env: {name!r} cannot name a variable; write NAME=VALUE, or NAME alone")
    if not equals and name not in os.environ:
        raise Failure(f"--env: {name} is not set here; export it, or write {name}=VALUE")
    return name, value if equals else os.environ[name]


def _volume(name: str, text: str) -> tuple[Json, Json]:
    """The pod's volume, and the container's mount."""
    if not (match := _VOLUME.fullmatch(text)):
        raise Failure(
            f"--volume: {text!r} is not CLAIM:/PATH, configmap/NAME:/PATH or secret/NAME:/PATH, "
            "with or without :ro; a directory of this machine cannot be mounted"
        )
    source = checked_name("--volume", match[2])
    volume = {
        "pvc": {"persistentVolumeClaim": {"claimName": source}},
        "configmap": {"configMap": {"name": source}},
        "secret": {"secret": {"secretName": source}},
    }[match[1] or "pvc"]
    mount: Json = {"name": name, "mountPath": match[3]}
    put(mount, "readOnly", match[4] == "ro")
    return {"name": name, **volume}, mount
