"""Encrypts what a failed container printed, since more people may read a Workload than a log.

In the record it lasts as long as the job, and costs no write of its own.
"""

import base64
from contextlib import suppress
from dataclasses import dataclass, field

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from fleetqueue.api.objects import Json

SEALED = "sealed"
KEY_BYTES = 64


def output_of(failure: Json) -> Json:
    """A container's termination message can be the end of its log. A pod's is the kubelet's."""
    fields = ("lastLines", "message") if "container" in failure else ("lastLines",)
    return {name: failure[name] for name in fields if name in failure}


def without_output(attempt: Json) -> Json:
    if not (failure := attempt.get("failure")):
        return attempt
    hidden = {SEALED, *output_of(failure)}
    return attempt | {"failure": {k: v for k, v in failure.items() if k not in hidden}}


@dataclass(frozen=True)
class Seal:
    """For one Workload: text that is copied into another does not open there."""

    key: bytes | None = field(default=None, repr=False)
    """Without one, text is left out."""
    namespace: str = ""
    uid: str = ""

    def closed(self, attempt: Json) -> Json:
        if not (output := output_of(attempt.get("failure", {}))):
            return attempt
        bare = without_output(attempt)
        if self.key:
            data = AESSIV(self.key).encrypt(orjson.dumps(output), self._context)
            bare["failure"][SEALED] = base64.b64encode(data).decode()
        return bare

    def opened(self, attempt: Json) -> Json:
        if not (sealed := attempt.get("failure", {}).get(SEALED)):
            return attempt
        bare = without_output(attempt)
        with suppress(InvalidTag, ValueError):  # the key has been lost since
            text = AESSIV(self.key or b"").decrypt(base64.b64decode(sealed), self._context)
            bare["failure"] |= orjson.loads(text)
        return bare

    @property
    def _context(self) -> list[bytes]:
        return [self.namespace.encode(), self.uid.encode()]
