"""Random trees of cohorts, and the quota rules worked out from their manifests alone."""

from functools import cache

from tests.scheduler.world import GPU, STRATEGIES

RESOURCES = (GPU, "example.com/nic")


class Forest:
    def __init__(self, random, preempts):
        self.random = random
        self.flavors = ["a100", "h100"][: random.choice([1, 1, 2])]
        self.resources = RESOURCES[: random.choice([1, 1, 2])]
        self.slots = [(flavor, resource) for flavor in self.flavors for resource in self.resources]
        self.cohorts, self.queues, self.parents = {}, {}, {}
        self._quota, self._kept, self._children = map(
            cache, (self._quota, self._kept, self._children)
        )
        for n in range(random.randint(1, 4)):
            parent = random.choice([*self.cohorts, *self.cohorts, None])
            self.cohorts[f"c{n}"] = self._node(f"c{n}", "parentName", parent, [0, 0, 2])
        for n in range(random.randint(2, 5)):
            parent = random.choice([*self.cohorts] * 3 + [None])
            spec = self._node(f"q{n}", "cohortName", parent, [0, 2, 3, 4])
            self.queues[f"q{n}"] = spec | {"namespaceSelector": {}} | self._policies(preempts)
        strategies = random.choice([None, None, STRATEGIES, STRATEGIES[:1], STRATEGIES[1:]])
        self.settings = strategies and {"fairSharing": {"preemptionStrategies": strategies}}

    def add_quota(self):
        queue = self.random.choice(list(self.queues))
        self._entry(queue, self.random.choice(self.slots))["nominalQuota"] += 1
        self._quota.cache_clear()
        self._kept.cache_clear()

    def a_job(self):
        """Options for `World.submit`, and what one of its pods requests."""
        random = self.random
        each = {resource: random.choice([1, 1, 2, 3]) for resource in self.resources}
        pod_set = random.choice([{}, {}, {"count": 2}, {"count": 3, "minCount": 1}])
        options = {
            "queue": random.choice(list(self.queues)),
            "priority": random.randint(0, 2),
            "pod": {"containers": [{"resources": {"limits": each}}]},
            "sets": [pod_set],
        }
        least = pod_set.get("minCount", pod_set.get("count", 1))
        return options, {resource: units * least for resource, units in each.items()}

    def allows(self, held):
        """Whether queues may hold this much, by queue and slot."""
        return all(
            self.used(name, slot, held) <= self._most(name, slot)
            for name in self.parents
            for slot in self.slots
        )

    def used(self, name, slot, held):
        beyond_kept = (
            max(self.used(child, slot, held) - self._kept(child, slot), 0)
            for child in self._children(name)
        )
        return (held[name][slot] if name in held else 0) + sum(beyond_kept)

    def _most(self, name, slot):
        limit = self._entry(name, slot).get("borrowingLimit", 999) if self.parents[name] else 0
        return self._quota(name, slot) + limit

    def _quota(self, name, slot):
        lent = (self._quota(c, slot) - self._kept(c, slot) for c in self._children(name))
        return self._entry(name, slot)["nominalQuota"] + sum(lent)

    def _kept(self, name, slot):
        return max(self._quota(name, slot) - self._entry(name, slot).get("lendingLimit", 999), 0)

    def _children(self, name):
        return [child for child, parent in self.parents.items() if parent == name]

    def _entry(self, name, slot):
        flavors = (self.queues.get(name) or self.cohorts[name])["resourceGroups"][0]["flavors"]
        return flavors[self.flavors.index(slot[0])]["resources"][self.resources.index(slot[1])]

    def _node(self, name, parent_field, parent, amounts):
        random = self.random

        def quota(resource):
            entry = {"name": resource, "nominalQuota": random.choice(amounts)}
            if parent and random.random() < 0.25:
                entry["borrowingLimit"] = random.randint(0, 4)
            if parent and random.random() < 0.25:
                most = entry["nominalQuota"] if parent_field == "cohortName" else 4
                entry["lendingLimit"] = random.randint(0, most)
            return entry

        self.parents[name] = parent
        flavors = [{"name": f, "resources": list(map(quota, self.resources))} for f in self.flavors]
        return {
            parent_field: parent,
            "resourceGroups": [{"coveredResources": list(self.resources), "flavors": flavors}],
            "fairSharing": {"weight": random.choice([1, 1, 1, 3, "500m", 0])},
        }

    def _policies(self, preempts):
        random = self.random
        fungibility = random.choice(
            [
                {},
                {"whenCanBorrow": "TryNextFlavor"},
                {"whenCanPreempt": "MayStopSearch"},
                {"whenCanBorrow": "TryNextFlavor", "preference": "PreemptionOverBorrowing"},
            ]
        )
        reclaim = random.choice(["Never", "LowerPriority", "Any", "Any"])
        preemption = {
            "withinClusterQueue": random.choice(
                ["Never", "LowerPriority", "LowerOrNewerEqualPriority"]
            ),
            "reclaimWithinCohort": reclaim,
            "borrowWithinCohort": {
                "policy": random.choice(
                    ["Never", "Never" if reclaim == "Never" else "LowerPriority"]
                )
            },
        }
        return {"flavorFungibility": fungibility, "preemption": preemption if preempts else {}}
