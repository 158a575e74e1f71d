"""One run: a storm of faults and edits, then calm, in which every job that can run must finish."""

import math
from collections import Counter
from functools import partial
from random import Random

from fleetqueue.api.actions import Delete
from tests.simulation import rest
from tests.simulation.cluster import Cluster
from tests.simulation.kubernetes import Kubernetes
from tests.simulation.layout import LOST_TIMEOUT, Layout
from tests.simulation.link import Link
from tests.simulation.network import Network
from tests.simulation.plumbing import Clock
from tests.simulation.process import Process
from tests.simulation.rules import Rules
from tests.simulation.users import Users

QUICK_SEEDS = 200
STEP_SECONDS = 0.01
MAX_STEPS_TO_REST = 20_000
CRASH_AFTER_A_WRITE = 0.01


class Simulation:
    def __init__(self, seed):
        # The first seeds are run every time, and have to be quick.
        self._events = 12 if seed < QUICK_SEEDS else 36
        self.random = random = Random(seed)
        self.clock, self.layout = Clock(), Layout(random)
        self.faults = Counter()
        self.network, self.rules = Network(self), Rules(self)
        self.last_writer = None
        self.hub = Cluster("hub", self.layout.manager_catalog(), self.clock)
        self.workers = {
            name: Cluster(name, self.layout.worker_catalog(name), self.clock)
            for name in self.layout.workers
        }
        self.kubernetes, self.processes = {}, {}
        for cluster in (self.hub, *self.workers.values()):
            kubernetes = Kubernetes(cluster, lambda: random.choice([0, 1, 12]))
            kubernetes.on_start = partial(self.rules.pod_started, cluster)
            kubernetes.on_finish = partial(self.rules.pod_finished, cluster)
            self.kubernetes[cluster.name] = kubernetes
            self._start(cluster)
        self.users = Users(self)

    def run(self):
        self._storm()
        self.users.give_names_back()
        self._come_to_rest()
        self.network.cut.clear()
        self._come_to_rest()
        urgent = self.users.submit_urgently()
        self._come_to_rest()
        rest.check_preemption(self, urgent)
        while self.finish_a_job():
            self._come_to_rest()
        for cluster in (self.hub, *self.workers.values()):
            for job in list(cluster.jobs.values()):
                cluster.apply(Delete(job))
        self._come_to_rest()
        rest.check_empty(self)

    def fired(self, fault):
        self.faults[fault] += 1
        self.clock.note("-", fault, "", None)

    def finish_a_job(self):
        running = [(k, uid) for k in self.kubernetes.values() for uid in k.running()]
        if running:
            kubernetes, uid = self.random.choice(running)
            kubernetes.finish(uid)
        return running

    def hide(self, sender, cluster, kind):
        """What loses a reply often holds up the watch too, so the writer cannot see its write."""
        for feed in self.processes[sender].feeds:
            if feed.follows(cluster, kind) and self.random.random() < 0.5:
                self.stall_a_watch(feed)

    def stall_a_watch(self, feed=None):
        (feed or self._any_feed()).stalled_until = self.clock.now + self.random.uniform(0, 15)
        return True

    def expire_a_watch(self):
        self._any_feed().relist()
        return True

    def cut_or_mend_a_link(self):
        self.network.cut ^= {self.random.choice(self.layout.workers)}
        return True

    def _storm(self):
        users, random = self.users, self.random
        weights = {
            users.submit: 12,
            self.finish_a_job: 3,
            self.stall_a_watch: 3,
            self.expire_a_watch: 1,
            self.cut_or_mend_a_link: 2,
            users.submit_on_a_worker: 2,
            users.take_a_name_on_a_worker: 1,
            users.delete_a_job: 1,
            users.delete_a_remote_job: 1,
            users.change_a_priority: 1,
            users.switch_a_workload_off_or_on: 1,
            users.cordon_or_uncordon: 0.5,
        }
        self.network.loss = random.choice([0, 0.03, 0.15])
        for event in random.choices(list(weights), list(weights.values()), k=self._events):
            if event():
                self.fired(event.__name__.replace("_", " "))
            until = self.clock.now + random.choice([0, 0.1, 0.3, 1, 10])
            while self.clock.now < until:
                self._step(until)
                if self.last_writer and random.random() < CRASH_AFTER_A_WRITE:
                    self.fired("crash")
                    self._start(self.processes[self.last_writer].cluster)
        self.network.loss = 0

    def _come_to_rest(self):
        for _ in range(MAX_STEPS_TO_REST):
            if not self._step(math.inf):
                return rest.check(self)
        raise AssertionError("the fleet never comes to rest")

    def _step(self, until):
        """Take one of all possible steps, or else let time pass. False if none will ever come."""
        self.last_writer = None
        actors = (*self.processes.values(), *self.kubernetes.values())
        steps = [step for actor in actors for step in actor.steps()]
        for name, link in self.processes["hub"].links.items():
            if link.connected != (reachable := name not in self.network.cut):
                steps.append(partial(link.notice, reachable))
            if link.lost_since and self.clock.now >= link.lost_since + LOST_TIMEOUT:
                self.rules.give_up(self.workers[name])
        if steps:
            self.random.choice(steps)()
            self.clock.now += STEP_SECONDS
        elif (wake := min(until, *(actor.next_wake() for actor in actors))) < math.inf:
            self.clock.now = wake
        else:
            return False
        return True

    def _start(self, cluster):
        """A new process knows only what is stored, which includes when a worker was lost."""
        layout, send = self.layout, partial(self.network.send, cluster.name)
        earlier = self.processes.get(cluster.name)
        process = Process(cluster, send, layout.settings, layout.strategy)
        for name, worker in self.workers.items() if cluster is self.hub else ():
            process.links[name] = Link(
                process,
                worker,
                send,
                readable=name not in layout.unreadable,
                lost_since=earlier and earlier.links[name].lost_since,
            )
        self.processes[cluster.name] = process

    def _any_feed(self):
        return self.random.choice([f for p in self.processes.values() for f in p.feeds])
