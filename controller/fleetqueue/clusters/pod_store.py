"""This cluster's pods, from one watch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fleetqueue.api.objects import Json, dig, is_deleting, key_of
from fleetqueue.api.resources import POD
from fleetqueue.kube.store import Store
from fleetqueue.nodes.model import PodInfo
from fleetqueue.nodes.pod_runs import PodRun
from fleetqueue.workload.model import first_workload_of


class PodStore(Store[PodInfo]):
    """All pods that have not ended, indexed by the Workload on whose quota they were started.

    The watch has no selector for that: it would hide the state in which a pod ends.
    """

    def __init__(self, summarize: Callable[[Json], PodInfo]) -> None:
        super().__init__(POD, summarize, lambda pod: pod.workload, keeps_objects=False)
        self.runs = Store(POD, self._run_of, lambda pod: pod.workload, keeps_objects=False)
        """The pods of queued jobs, ended or not."""

    def runs_of(self, workload: str) -> list[PodRun]:
        return [self.runs.summaries[key] for key in self.runs.indexed(workload)]

    def _run_of(self, pod: Json) -> PodRun:
        """A pod that is deleted for its restarts may end without showing why they were needed."""
        run, known = PodRun.of(pod), self.runs.summaries.get(key_of(pod))
        if known and known.uid == run.uid and not run.crash and is_deleting(pod):
            return run._replace(crash=known.crash)
        return run

    def observe(self, event: str, obj: Json) -> None:
        known = self.runs.summaries.get(key_of(obj))
        is_final = known and known.ended and known.uid == obj["metadata"]["uid"]
        if event == "DELETED" or not is_final:  # a deletion rewrites the times of an ended pod
            self.runs.observe(event if _is_queued(obj) else "DELETED", obj)
        super().observe("DELETED" if _has_ended(obj) else event, obj)

    @contextmanager
    def listing(self) -> Iterator[Callable[[Json], None]]:
        with super().listing() as take_live, self.runs.listing() as take_run:

            def take(pod: Json) -> None:
                if _is_queued(pod):
                    take_run(pod)
                if not _has_ended(pod):
                    take_live(pod)

            yield take


def _is_queued(pod: Json) -> bool:
    return first_workload_of(pod) is not None


def _has_ended(pod: Json) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")
