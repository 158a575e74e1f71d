"""The Table form of objects, which `kubectl get` asks for."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import orjson
from aiohttp import web

from fleetqueue.api.objects import Json
from fleetqueue.visibility.columns import Column, cells

_META = "meta.k8s.io/v1"


@dataclass(frozen=True)
class Table:
    """An Encoder. The watchers of one cache that ask for the same form share its output."""

    columns: Sequence[Column] = field(compare=False)
    whole_objects: bool

    def __call__(self, raw: bytes) -> bytes:
        obj = orjson.loads(raw)
        return orjson.dumps(self.of([obj], {"resourceVersion": obj["metadata"]["resourceVersion"]}))

    def of(self, objects: Iterable[Json], metadata: Json) -> Json:
        now = time.time()
        return {
            "apiVersion": _META,
            "kind": "Table",
            "metadata": metadata,
            "columnDefinitions": [_definition(column) for column in self.columns],
            "rows": [
                {"cells": cells(self.columns, obj, now), "object": self._attachment(obj)}
                for obj in objects
            ],
        }

    def _attachment(self, obj: Json) -> Json:
        partial = {
            "apiVersion": _META,
            "kind": "PartialObjectMetadata",
            "metadata": obj["metadata"],
        }
        return obj if self.whole_objects else partial


def asked_for(request: web.Request, columns: Sequence[Column]) -> Table | None:
    for offer in request.headers.get("Accept", "").split(","):
        media, *options = (part.strip() for part in offer.split(";"))
        if media == "application/json" and {"as=Table", "v=v1"} <= set(options):
            return Table(columns, request.query.get("includeObject") == "Object")
    return None


def _definition(column: Column) -> Json:
    return {
        "name": column.name,
        "type": "string",
        "format": "name" if column.name == "Name" else "",
        "description": column.description,
        "priority": int(column.wide),
    }
