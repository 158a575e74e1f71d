"""The slots that are taken, kept in one ConfigMap for each kind of member."""

from collections.abc import Mapping

from fleetqueue.api.objects import Json
from fleetqueue.api.resources import CONFIG_MAP
from fleetqueue.drain.machine import Slot
from fleetqueue.kube.client import Client


class SlotStore:
    """It needs no watch: a write from an outdated copy is refused, and the copy is then dropped."""

    def __init__(self, client: Client, key: str) -> None:
        self._client, self._key = client, key
        self._obj: Json | None = None

    @property
    def is_read(self) -> bool:
        return self._obj is not None

    async def read(self) -> dict[str, Slot]:
        if self._obj is None:
            self._obj = await self._client.get(CONFIG_MAP, self._key) or CONFIG_MAP.new(self._key)
        entries = {name: text.partition("/") for name, text in self._obj.get("data", {}).items()}
        return {
            name: Slot(uid, int(version))
            for name, (uid, _, version) in entries.items()
            if version.isdecimal()
        }

    async def write(self, slots: Mapping[str, Slot]) -> None:
        seen, self._obj = self._obj or CONFIG_MAP.new(self._key), None
        data = {name: f"{uid}/{version}" for name, (uid, version) in slots.items()}
        write = self._client.update if "uid" in seen["metadata"] else self._client.create
        self._obj = await write(CONFIG_MAP, seen | {"data": data})
