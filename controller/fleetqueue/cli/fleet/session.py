"""One command's connection to the manager."""

import asyncio
import difflib
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import click

from fleetqueue.api.objects import Json, Resource, dig, join_key, key_of, split_key
from fleetqueue.api.resources import NAMESPACE
from fleetqueue.api.view import FINAL_STATES, NO_LOG_YET, RUN, RunState
from fleetqueue.cli.fleet import user
from fleetqueue.integrations import serving
from fleetqueue.integrations.serving import Deployment
from fleetqueue.kube.client import ApiError, Client, KubeError, Unreachable
from fleetqueue.kube.login import CannotLogIn
from fleetqueue.visibility.columns import printable

T = TypeVar("T")

PAGE_SIZE = 2000
WATCH_SECONDS = 30
_LONGEST_STEM = 58  # of a generated name
RETRY_SECONDS = 1
INTERRUPTED = 130
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


class Failure(click.ClickException):
    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class NoRun(Failure):
    """The history may know the job. `uid` is given if the job itself is still there."""

    def __init__(self, message: str, uid: str | None = None) -> None:
        super().__init__(message)
        self.uid = uid


@dataclass(frozen=True)
class Target:
    kubeconfig: str | None
    context: str | None
    namespace: str | None
    all_namespaces: bool

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> "Target":
        named = (flags.pop(flag, None) for flag in ("kubeconfig", "context", "namespace"))
        kubeconfig, context, namespace = named
        return cls(kubeconfig, context, namespace, bool(flags.pop("all_namespaces", False)))


class Session:
    def __init__(self, connected: user.User, target: Target) -> None:
        self.client: Client = connected.client
        self.context = connected.context
        self.target = target
        self.namespace = checked_name("--namespace", target.namespace or connected.namespace)
        self.scope = "" if target.all_namespaces else self.namespace

    async def items(self, resource: Resource, namespace: str = "", **selectors: str) -> list[Json]:
        params = {"limit": str(PAGE_SIZE), **selectors}
        found: list[Json] = []
        while True:
            try:
                page = await self.client.request("GET", resource.collection(namespace), params)
            except ApiError as error:
                raise self.absence(resource, error) or error from None
            found += page["items"]
            if not (token := dig(page, "metadata", "continue")):
                return found
            params["continue"] = token

    def absence(self, resource: Resource, error: ApiError) -> Failure | None:
        """Explain a list's 404, which means that the kind is not served."""
        if error.code != 404:
            return None
        remedy = "turn on fleetqueue.view.enabled" if resource.group == RUN.group else "install it"
        return Failure(
            f'Context "{self.context}" does not serve {resource.plural}.{resource.group}; '
            f"choose the manager with --context, or {remedy}"
        )

    async def find_all(self, job: str) -> list[Json]:
        """Find the runs of `NAME`, `job/NAME` or `jobset/NAME`, or else the run called NAME.

        A LeaderWorkerSet has one for each group, and a Deployment one for each pod.
        """
        kind, name = split_job(job)
        listed = await self.items(RUN, self.namespace, fieldSelector=f"spec.job.name={name}")
        runs = [run for run in listed if kind in ("", run["spec"]["job"]["kind"].lower())]
        if len(kinds := sorted({run["spec"]["job"]["kind"].lower() for run in runs})) > 1:
            choices = " or ".join(f"{kind}/{name}" for kind in kinds)
            raise Failure(f'Several jobs are named "{name}"; say {choices}')
        if runs:  # the run of a deleted namesake may not have gone yet
            newest = max(runs, key=lambda run: run["metadata"]["creationTimestamp"])
            return [run for run in runs if run["spec"]["job"] == newest["spec"]["job"]]
        if kind in ("", "run") and (
            run := await self.client.get(RUN, join_key(self.namespace, name))
        ):
            return [run]
        return await self._runs_of_pods(found) if (found := await self.deployment(job)) else []

    async def deployment(self, job: str) -> Json | None:
        """Find the queued Deployment that `job` may name."""
        kind, name = split_job(job)
        if kind not in ("", Deployment.framework):
            return None
        try:
            found = await self.client.get(Deployment.resource, join_key(self.namespace, name))
        except ApiError as error:
            if kind or error.code != 403:  # few may read every kind
                raise
            return None
        return found if found and Deployment().is_marked(found) else None

    async def _runs_of_pods(self, deployment: Json) -> list[Json]:
        labels = deployment["spec"]["selector"].get("matchLabels") or {}
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        stem = f"{deployment['metadata']['name']}-"[:_LONGEST_STEM]
        return [
            run
            for run in await self.items(RUN, self.namespace, labelSelector=selector)
            if dig(run, "spec", "job", "kind") == "Pod"
            and run["spec"]["job"]["name"].startswith(stem)
            if run["status"]["state"] not in FINAL_STATES
        ]

    async def find(self, job: str, pod: str | None = None) -> Json | None:
        """Of several runs, take the one that has the `pod`, or else the first that is running."""

        def order(run: Json) -> tuple[bool, bool, str]:
            stem = run["metadata"]["name"].partition("-")[2].rpartition("-")[0]
            has_pod = f"{pod}-".startswith(f"{stem}-")
            return not has_pod, run["status"]["state"] != RunState.RUNNING, stem

        return min(await self.find_all(job), key=order, default=None)

    async def require(self, job: str, pod: str | None = None) -> Json:
        if run := await self.find(job, pod):
            return run
        raise Failure(cause) if (cause := await self.missing_namespace()) else self.no_such(job)

    async def refreshed(self, run: Json) -> Json | None:
        """The job's Run as it is now. An elastic job's has another name each time that it grows."""
        job = run["spec"].get("job")
        if (same := await self.client.get(RUN, key_of(run))) and same["spec"].get("job") == job:
            return same
        if not job or any(kind.resource.describes(job) for kind in serving.ALL):
            return None  # any other Run of theirs is another group
        name = f"spec.job.name={job['name']}"
        listed = await self.items(RUN, split_key(key_of(run))[0], fieldSelector=name)
        return next((each for each in listed if each["spec"]["job"] == job), None)

    async def missing_namespace(self) -> str:
        """Say so if the namespace does not exist, which a list answers as if it were empty."""
        known: list[str] = []
        try:
            if await self.client.get(NAMESPACE, self.namespace):
                return ""
        except ApiError:
            return ""  # few may read every namespace
        with suppress(ApiError):
            known = [key_of(each) for each in await self.items(NAMESPACE)]
        similar = difflib.get_close_matches(self.namespace, known, 1)
        remedy = f'did you mean "{similar[0]}"?' if similar else "choose one with -n"
        return f'Namespace "{self.namespace}" does not exist in context "{self.context}"; {remedy}'

    def no_such(self, job: str) -> Failure:
        return NoRun(
            f'No queued job "{job}" in namespace "{self.namespace}"; '
            "list them with `fleetqueue jobs -A`"
        )

    async def states(self, resource: Resource, key: str) -> AsyncIterator[Json]:
        """Yield an object now and after each change, through any outage, until it is deleted."""
        namespace, name = split_key(key)
        params = {"watch": "true", "fieldSelector": f"metadata.name={name}"}
        params["timeoutSeconds"] = str(WATCH_SECONDS)
        while True:
            try:
                if (obj := await self.client.get(resource, key)) is None:
                    return
                yield obj
                changes = self.client.stream(
                    resource.collection(namespace), params, 2 * WATCH_SECONDS
                )
                async with aclosing(changes):
                    async for event in changes:
                        if event["type"] != "ERROR":
                            yield event["object"]
                        if event["type"] == "DELETED":
                            return
            except KubeError as error:
                if not is_transient(error):
                    raise
            await asyncio.sleep(RETRY_SECONDS)


def is_transient(error: KubeError) -> bool:
    return not isinstance(error, ApiError) or error.code == 429 or error.code >= 500


def is_early(error: KubeError) -> bool:
    return isinstance(error, ApiError) and error.reason == NO_LOG_YET


def split_job(job: str) -> tuple[str, str]:
    kind, _, name = job.rpartition("/")
    return kind.partition(".")[0].lower().removesuffix("s"), checked_name("JOB", name)


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


def checked_name(what: str, name: str) -> str:
    if not is_name(name):
        raise Failure(f"{what}: {name!r} is not a name; use lower-case letters, digits, - and .")
    return name


def run(target: Target, command: Callable[[Session], Awaitable[T]]) -> T:
    logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)
    try:
        return asyncio.run(_run(target, command))
    except KeyboardInterrupt:
        raise click.exceptions.Exit(INTERRUPTED) from None


async def _run(target: Target, command: Callable[[Session], Awaitable[T]]) -> T:
    try:
        connected = await user.connect(target.kubeconfig, target.context)
    except CannotLogIn as error:
        raise Failure(str(error)) from None
    try:
        return await command(Session(connected, target))
    except KubeError as error:
        raise Failure(explain(error, connected.context)) from None
    finally:
        await connected.client.close()


def explain(error: KubeError, context: str) -> str:
    match error:
        case Unreachable():
            return f'Context "{context}": {error}; check that the cluster is up, or use --context'
        case ApiError(code=401):
            return f'Context "{context}": the credentials were refused; log in again'
        case ApiError(code=403) if "cannot" in str(error):
            return f"{error}; choose your namespace with -n, or ask an administrator for the role"
        case ApiError(code=503) if not error.reason or "trying to reach service" in str(error):
            return (
                f'Context "{context}": the fleet view does not answer; check the operator\'s pods'
            )
    return str(error)
