"""`--script`. The text travels in the pod's annotations, so it goes wherever the job does."""

import re
from pathlib import PurePath
from typing import NamedTuple

import click

from fleetqueue.api import names
from fleetqueue.api.objects import Json
from fleetqueue.cli.fleet import printing
from fleetqueue.cli.fleet.session import Failure

MAX_BYTES = 64 * 1024  # the job, its Workload and each pod hold a copy
DIRECTORY = "/fleetqueue"
_INTERPRETERS = {".py": "python3", ".sh": "sh", ".bash": "bash"}
_FIRST_LINE = re.compile(r"\s*#![ \t]*(\S+)[ \t]*(.*)")


class Script(NamedTuple):
    name: str
    text: str
    interpreter: list[str]

    @property
    def command(self) -> list[str]:
        return [*self.interpreter, f"{DIRECTORY}/{self.name}"]

    @property
    def mounted(self) -> tuple[Json, Json]:
        """The pod's volume, and the container's mount."""
        field = {"fieldPath": f"metadata.annotations['{names.SCRIPT_ANNOTATION}']"}
        item = {"path": self.name, "fieldRef": field, "mode": 0o555}
        volume = {"name": "script", "downwardAPI": {"items": [item]}}
        return volume, {"name": "script", "mountPath": DIRECTORY}


def read(path: str) -> Script:
    place = f"--script: {path}"
    try:
        # Reading it as text also turns Windows' line endings into those that a shell wants.
        with click.open_file(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Failure(f"--script: cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise Failure(f"{place} is not UTF-8 text; save it as that")
    if len(text.encode()) > MAX_BYTES:
        raise Failure(f"{place} is larger than 64 KiB; put it in the image, or on a --volume")
    if not text.strip():
        raise Failure(f"{place} is empty; put the job's commands in it")
    if re.search("^#SBATCH", text, re.MULTILINE):
        printing.note(f"The #SBATCH lines of {path} have no effect; use flags such as --gpus")
    name = re.sub(r"[^\w.-]", "_", PurePath(path).name).lstrip(".-") or "script"
    if line := _FIRST_LINE.match(text):  # Linux, too, passes all after the program as one word
        return Script(name, text, [word for word in (line[1], line[2].strip()) if word])
    if interpreter := _INTERPRETERS.get(PurePath(path).suffix.lower()):
        return Script(name, text, [interpreter])
    raise Failure(f"{place} does not say what runs it; start it with a line such as #!/bin/sh")
