"""Writes that are reported, are skipped when they change nothing, and can be rehearsed."""

from collections.abc import Callable
from dataclasses import dataclass

from fleetqueue.admin import AdminError
from fleetqueue.api.objects import Json, Resource, key_of, labels_of, with_metadata
from fleetqueue.kube.client import ApiError, Client

LABEL = "fleetqueue.io/joined"
"""On what `join` has made. Nothing else is overwritten or deleted."""
ATTEMPTS = 5


def is_joined(obj: Json) -> bool:
    return LABEL in labels_of(obj)


def marked(obj: Json) -> Json:
    return with_metadata(obj, labels=labels_of(obj) | {LABEL: "true"})


@dataclass(frozen=True)
class Changes:
    client: Client
    cluster: str
    dry_run: bool
    say: Callable[[str], None]

    async def ours(self, resource: Resource, key: str) -> Json | None:
        found = await self.client.get(resource, key)
        if found and not is_joined(found):
            raise AdminError(
                f'{resource.kind} "{key}" on the {self.cluster} was not made by `fleetqueue join`; '
                "delete it, or choose another name"
            )
        return found

    async def ensure(self, resource: Resource, wanted: Json) -> None:
        """Create or update the object, keeping the labels and annotations that others added."""

        def edit(found: Json | None) -> Json:
            return wanted | {"metadata": found["metadata"]} if found else marked(wanted)

        await self.edit(resource, key_of(wanted), edit)

    async def edit(
        self, resource: Resource, key: str, edit: Callable[[Json | None], Json | None]
    ) -> None:
        """`edit` is given the object or None, and returns the fields to set, or None to delete."""
        for attempts_left in reversed(range(ATTEMPTS)):
            found = await self.client.get(resource, key)
            fields = edit(found)
            try:
                outcome = await self._write(resource, found, fields and (found or {}) | fields)
                break
            except ApiError as error:
                if error.code != 409 or not attempts_left:
                    raise
        note = " (dry run)" if self.dry_run else ""
        self.say(f'{self.cluster}: {resource.kind} "{key}" {outcome}{note}')

    async def remove(self, resource: Resource, key: str) -> None:
        await self.edit(resource, key, lambda found: None if found and is_joined(found) else found)

    async def _write(self, resource: Resource, found: Json | None, wanted: Json | None) -> str:
        if found == wanted:
            return "unchanged" if found else "absent"
        if self.dry_run:
            pass
        elif wanted:
            await (self.client.update if found else self.client.create)(resource, wanted)
        elif found:
            guard = {key: found["metadata"][key] for key in ("uid", "resourceVersion")}
            await self.client.request(
                "DELETE", resource.path(key_of(found)), body={"preconditions": guard}
            )
        return "deleted" if wanted is None else "updated" if found else "created"
