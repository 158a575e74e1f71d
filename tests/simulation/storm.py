"""One seed: a storm of faults and edits, then calm, in which every job that can run must finish."""

from contextlib import contextmanager
from functools import partial
from random import Random

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import annotations_of, is_deleting, key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, LEASE, MULTIKUEUE_CLUSTER, POD, WORKLOAD
from tests.apiserver.kinds import JOB
from tests.simulation import manifests, objects, rest
from tests.simulation.fleet import TIMEOUT
from tests.simulation.layout import GC_INTERVAL, LOST_TIMEOUT, Layout
from tests.simulation.rules import quota_of
from tests.simulation.users import Users

EVENTS = 45
CRASH_AFTER_A_WRITE = 0.01
LONGEST_STOP = 30


class Storm:
    def __init__(self, seed):
        self.layout = Layout.drawn(Random(f"layout {seed}"))
        self.fleet = fleet = self.layout.fleet(seed)
        self._random, self._users = fleet.random, Users(fleet, self.layout)
        self._links = [fleet.link(worker.name) for worker in fleet.workers]
        self._own_links = [cluster.link_to(name) for name, cluster in fleet.clusters.items()]
        self._loss, self._is_raging = 0, False
        fleet.history.note("-", str(self.layout))
        for cluster in fleet.clusters.values():
            cluster.server.storage.listeners.append(partial(self._written, cluster))

    def run(self):
        fleet, users = self.fleet, self._users
        with fleet, _naming(fleet.seed):
            self._rage()
            users.give_names_back()
            self._come_to_rest()
            for link in self._links:
                link.mend()
            self._come_to_rest()
            users.undo_evacuations()
            self._come_to_rest()
            fleet.submit("urgent", gpus=self._random.choice([2, 4]), priority="top")
            self._come_to_rest()
            rest.check_preemption(fleet, self.layout, "urgent")
            while users.finish_a_job():
                self._come_to_rest()
            self._delete_every_job()
            self._use_all_quota()
            self._stay_idle()
        return self

    def cut_or_mend_a_link(self):
        link = self._random.choice(self._links + [link for link in self._links if link.is_cut])
        if link.is_cut:
            link.mend()
        else:
            link.cut(silently=self._random.random() < 0.5)
        return True

    def lose_a_busy_worker_for_long(self):
        busy = [link for link in self._links if link.cluster.list(WORKLOAD)]
        if busy:
            link = self._random.choice(busy)
            link.cut(silently=self._random.random() < 0.5)
            self.fleet.advance(sooner := self._random.uniform(0, LOST_TIMEOUT * 0.6))
            self._stop_for_a_while(link.cluster)
            self.fleet.advance(LOST_TIMEOUT - sooner + self._random.choice([-10, 20, 20]))
        return busy

    def stall_a_watch(self):
        if found := self._a_busy_watch():
            found[0].stall(found[1])

    def expire_a_watch(self):
        """Changes pass unseen while it is stalled."""
        if found := self._a_busy_watch():
            found[0].stall(found[1])
            found[0].expire(found[1])

    def stop_the_manager_for_long(self):
        self._crash(self.fleet.manager, LOST_TIMEOUT * 0.6)
        self.fleet.advance(LOST_TIMEOUT * 0.6)
        return True

    def cut_the_manager_off_from_its_api_server(self):
        """For long enough to lose an election."""
        link = self.fleet.link(self.fleet.manager.name)
        link.cut(silently=self._random.random() < 0.5)
        self.fleet.advance(15)
        link.mend()
        return True

    def restore_a_backup_and_confirm_the_sweep(self):
        if is_restored := self._users.restore_an_old_backup():
            self.fleet.advance(2.5 * GC_INTERVAL)
            self.fleet.fired("a confirmed sweep", self._users.confirm_sweeps())
        return is_restored

    def stop_a_workers_operator_for_a_while(self):
        """Its jobs can then be stopped only by deleting them."""
        return self._stop_for_a_while(self._random.choice(self.fleet.workers))

    def _stop_for_a_while(self, worker):
        if stops := worker.operator:
            self._crash(worker, LONGEST_STOP)
        return stops

    def _rage(self):
        fleet, users, random = self.fleet, self._users, self._random
        weights = {
            users.submit: 14,
            users.finish_a_job: 6,
            users.finish_a_pod: 1.5,
            users.fail_a_pod: 1.5,
            users.submit_on_a_worker: 2,
            users.take_a_name_on_a_worker: 1,
            users.delete_a_job: 1.5,
            users.delete_a_remote_job: 1,
            users.change_a_priority: 1,
            users.switch_a_workload_off_or_on: 1,
            users.drain_a_worker_or_stop: 0.7,
            users.drain_a_node_or_stop: 1,
            users.evacuate_a_lost_worker: 0.5,
            users.restore_an_old_backup: 1,
            self.restore_a_backup_and_confirm_the_sweep: 1,
            self.cut_the_manager_off_from_its_api_server: 3 if self.layout.elects else 0,
            self.stall_a_watch: 3,
            self.expire_a_watch: 1,
            self.cut_or_mend_a_link: 2.5,
            self.lose_a_busy_worker_for_long: 0.6,
            self.stop_the_manager_for_long: 0.2,
            self.stop_a_workers_operator_for_a_while: 1,
        }
        self._loss, self._is_raging = random.choice([0, 0.03, 0.15]), True
        self._spread_loss()
        for event in random.choices(list(weights), list(weights.values()), k=EVENTS):
            if event():
                fleet.fired(event.__name__.replace("_", " "))
            fleet.advance(random.choice([0, 0.02, 0.1, 0.3, 1, 1, 10]))
        if self.layout.waits:  # so that the fleet comes to rest without that worker
            self.lose_a_busy_worker_for_long()
        self._loss, self._is_raging = 0, False
        self._spread_loss()

    def _spread_loss(self):
        for link in (*self._links, *self._own_links):
            link.loss = self._loss

    def _written(self, cluster, change):
        """Counts what the product did, so that the test can tell what the storms have covered."""
        old, new, fleet = change.old or {}, change.new or {}, self.fleet
        if change.resource == WORKLOAD and old and new:
            evicted = conditions.find_true(new, "Evicted")
            if evicted and not conditions.is_true(old, "Evicted"):
                fleet.fired(f"an eviction for {evicted['reason']}")
            adopter = names.STANDS_FOR_ANNOTATION
            fleet.fired("an adoption", adopter in annotations_of(new).keys() - annotations_of(old))
        if self._is_raging and change.author and change.resource != LEASE:
            writer = fleet[change.author]
            if self._random.random() < CRASH_AFTER_A_WRITE:
                fleet.fired("a crash after a write", times=writer.operator is not None)
                self._crash(writer, self._random.choice([0, 1, 5]))

    def _crash(self, cluster, seconds):
        self.fleet.fired("a restart during a fence", self._is_fencing(cluster))
        cluster.kill_operator()
        self.fleet.time.later(seconds, cluster.start_operator)

    def _is_fencing(self, cluster):
        copies = filter(objects.is_ours, cluster.list(WORKLOAD))
        is_fenced = any(names.FENCE_ANNOTATION in annotations_of(copy) for copy in copies)
        return is_fenced and self.fleet.link(cluster.name).is_cut

    def _a_busy_watch(self):
        streams = [
            (link, stream)
            for link in (*self._links, *self._own_links)
            for stream in link.streams
            if stream.resource in (WORKLOAD, JOB, POD) or self._random.random() < 0.1
        ]
        return self._random.choice(streams) if streams else None

    def _come_to_rest(self, check=None):
        """Back-offs and time-outs may have to run out first, so the checks get several tries."""
        fleet = self.fleet
        deadline = fleet.time.now + TIMEOUT
        clusters = fleet.clusters.values()
        fleet.wait_until(lambda: all(c.operator and c.operator.is_ready for c in clusters), 120, 1)
        while True:
            fleet.fired("a confirmed sweep", self._users.confirm_sweeps())
            fleet.settle()
            try:
                return check() if check else rest.check(fleet, self.layout)
            except AssertionError:
                if fleet.time.now > deadline:
                    raise
            fleet.advance(4)

    def _delete_every_job(self):
        for cluster in self.fleet.clusters.values():
            for job in cluster.list(JOB):
                if not (objects.is_ours(job) or is_deleting(job)):
                    cluster.delete(JOB, key_of(job))
        self._come_to_rest(partial(rest.check_empty, self.fleet))

    def _use_all_quota(self):
        """If a scheduler still counted any as taken, a job that needs all of it could not start."""
        fleet = self.fleet
        for worker in fleet.workers:
            fleet.drain(worker.name, undo=True)
            pin = manifests.pinned_to(worker.name)
            fleet.submit(f"all-of-{worker.name}", gpus=quota_of(worker), annotations=pin)
        self._come_to_rest()
        while self._users.finish_a_job():
            self._come_to_rest()
        groups = manifests.resource_groups(whole := quota_of(fleet.manager))
        fleet["east"].edit(CLUSTER_QUEUE, "gpus", lambda q: q["spec"].update(resourceGroups=groups))
        fleet.submit("all-of-hub", gpus=whole)
        self._come_to_rest()
        assert fleet.running_on("all-of-hub")
        assert all(map(_has_run, fleet.workers))

    def _stay_idle(self):
        def is_watched(name):  # a watch that has failed often is retried late
            cluster = self.fleet.manager.get(MULTIKUEUE_CLUSTER, name)
            return conditions.find(cluster, "Active")["reason"] != conditions.PARTLY_WATCHED

        readable = self.layout.gpus.keys() - set(self.layout.unreadable)
        self.fleet.wait_until(lambda: all(map(is_watched, readable)), TIMEOUT, 1)
        start = self.fleet.time.now
        self.fleet.advance(2 * GC_INTERVAL)
        assert self.fleet.history.last_write(but=LEASE) <= start, "a fleet at rest is written to"


@contextmanager
def _naming(seed):
    try:
        yield
    except Exception as error:
        error.add_note(f"Replay it with SIMULATION_SEEDS={seed}")
        raise


def _has_run(worker):
    return any(f"all-of-{worker.name}" in key_of(pod) for pod in worker.history(POD))
