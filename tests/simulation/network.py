"""Carries an operator's writes, and loses some of them or their replies."""

from fleetqueue.api.objects import key_of
from tests.simulation.plumbing import Lost


class Network:
    def __init__(self, simulation):
        self.loss = 0.0
        self.cut = set()
        """The workers that the manager cannot reach."""
        self._simulation = simulation

    def send(self, sender, cluster, action):
        simulation, remote = self._simulation, sender != cluster.name
        if (remote and cluster.name in self.cut) or self._loses("lost request"):
            raise Lost
        if remote:
            simulation.rules.before_remote_write(cluster, action)
        stored = cluster.apply(action)
        verb = f"{type(action).__name__} {action.obj['kind']} on {cluster.name}"
        simulation.clock.note(sender, verb, key_of(action.obj), stored)
        simulation.rules.after_write(cluster)
        simulation.last_writer = sender
        if self._loses("lost reply"):
            simulation.hide(sender, cluster, action.obj["kind"])
            raise Lost
        return stored

    def _loses(self, what):
        lost = self._simulation.random.random() < self.loss
        if lost:
            self._simulation.fired(what)
        return lost
