"""Where ended attempts wait for the database: compressed, in ConfigMaps of the operator's own."""

import base64
import gzip
import logging
import secrets
import zlib
from collections.abc import Awaitable, Callable, Sequence

import orjson

from fleetqueue.api.objects import Json, dig, join_key, key_of
from fleetqueue.api.resources import CONFIG_MAP
from fleetqueue.history.record import Record
from fleetqueue.kube.client import ApiError, Client, KubeError

log = logging.getLogger(__name__)

LABEL = "fleetqueue.io/history-outbox"
KEY = "attempts.jsonl.gz"
# Before compression, so that it fits whatever the logs in it are like.
MAX_BYTES = 512 * 1024
MAX_CONFIG_MAPS = 500


class Full(KubeError):
    def __init__(self) -> None:
        super().__init__(f"all {MAX_CONFIG_MAPS} ConfigMaps of the outbox are full")


class Outbox:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self._names: set[str] | None = None
        self._latest: tuple[Json, bytes] | None = None  # it is added to until it is full

    def __len__(self) -> int:
        return len(self._names or ())

    async def put(self, records: Sequence[Record]) -> int:
        """Store the first records, and return how many. Raises KubeError."""
        names, latest, self._latest = await self._listed(), self._latest, None
        if latest is None or len(latest[1]) + len(records[0].document) >= MAX_BYTES:
            if len(names) >= MAX_CONFIG_MAPS:
                raise Full
            key = join_key(self._namespace, f"fleetqueue-history-{secrets.token_hex(6)}")
            latest = CONFIG_MAP.new(key, metadata={"labels": {LABEL: "true"}}), b""
        (obj, text), taken = latest, 0
        lines = bytearray(text)
        for record in records:
            if taken and len(lines) + len(record.document) >= MAX_BYTES:
                break
            lines += record.document + b"\n"
            taken += 1
        obj |= {"binaryData": {KEY: base64.b64encode(gzip.compress(lines, 3)).decode()}}
        try:
            write = self._client.update if text else self._client.create
            self._latest = await write(CONFIG_MAP, obj), bytes(lines)
        except KubeError:
            self._names = None  # it may have landed
            raise
        (await self._listed()).add(obj["metadata"]["name"])
        return taken

    async def take_one(self, save: Callable[[list[Record]], Awaitable[None]]) -> bool:
        """Have one ConfigMap's records saved, and delete it. True if there may be more."""
        names = await self._listed()
        if not names:
            return False
        name, self._latest = min(names), None
        if obj := await self._client.get(CONFIG_MAP, join_key(self._namespace, name)):
            try:
                text = gzip.decompress(base64.b64decode(dig(obj, "binaryData", KEY) or ""))
                records = [Record.of(orjson.loads(line)) for line in text.splitlines()]
            except (ValueError, LookupError, TypeError, OSError, EOFError, zlib.error) as error:
                log.error('ConfigMap "%s" is no outbox, and is left alone: %s', key_of(obj), error)
            else:
                await save(records)
                if not await self._delete(obj):
                    return True
        names.discard(name)
        return True

    async def _delete(self, obj: Json) -> bool:
        """False if it has been added to since it was read."""
        guard = {"preconditions": {"resourceVersion": obj["metadata"]["resourceVersion"]}}
        try:
            await self._client.request("DELETE", CONFIG_MAP.path(key_of(obj)), body=guard)
        except ApiError as error:
            if error.code not in (404, 409):
                raise
            return error.code == 404
        return True

    async def _listed(self) -> set[str]:
        if self._names is None:
            names: set[str] = set()
            params = {"labelSelector": LABEL, "limit": "20"}
            while True:
                path = CONFIG_MAP.collection(self._namespace)
                page = await self._client.request("GET", path, params)
                names.update(item["metadata"]["name"] for item in page["items"])
                if not (token := dig(page, "metadata", "continue")):
                    break
                params["continue"] = token
            self._names = names | (self._names or set())
        return self._names
