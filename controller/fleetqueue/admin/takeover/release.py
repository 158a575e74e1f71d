"""Kueue's Helm release, as Helm keeps it in a Secret.

`helm uninstall` looks for the keep policy in this record, and not on the live objects.
"""

import base64
import gzip
import re

import orjson
import yaml

from fleetqueue.admin.takeover import stored
from fleetqueue.api.objects import Json, annotations_of, with_metadata

# Our APIServices have the same names as Kueue's.
_SHARED_KINDS = re.compile(r"^kind: (CustomResourceDefinition|APIService)\s*$", re.MULTILINE)
_KEPT = re.compile(r"^ +helm\.sh/resource-policy: keep$", re.MULTILINE)
_SEPARATOR = "\n---\n"


def keeping(secret: Json) -> Json | None:
    """Mark what Kueue and fleetqueue share, so that Helm keeps it. None if it is marked already."""
    packed = base64.b64decode(base64.b64decode(secret["data"]["release"]))
    release = orjson.loads(gzip.decompress(packed))
    manifest = _SEPARATOR.join(map(_keeping, release["manifest"].split(_SEPARATOR)))
    if manifest == release["manifest"]:
        return None
    packed = gzip.compress(orjson.dumps(release | {"manifest": manifest}), mtime=0)
    text = base64.b64encode(base64.b64encode(packed)).decode()
    return secret | {"data": secret["data"] | {"release": text}}


def _keeping(document: str) -> str:
    if _KEPT.search(document) or not _SHARED_KINDS.search(document):
        return document
    obj = yaml.load(document, yaml.CSafeLoader)
    if not obj["metadata"]["name"].endswith(".kueue.x-k8s.io"):
        return document
    heading = re.match(r"(---\n|#.*\n)*", document)
    kept = with_metadata(obj, annotations=annotations_of(obj) | stored.KEEP)
    text = yaml.dump(kept, Dumper=yaml.CSafeDumper, sort_keys=False)
    return f"{heading[0] if heading else ''}{text}"
