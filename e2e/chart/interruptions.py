"""Runs a take-over in this process, and cuts it off after chosen writes."""

import asyncio
from contextlib import aclosing, suppress

from fleetqueue.admin.takeover import steps, survey
from fleetqueue.api.objects import dig
from fleetqueue.kube.client import Client
from fleetqueue.sandbox.plan import NAMESPACE


class Cut(Exception):
    pass


class _Failing(Client):
    """The last write lands, and its reply is lost. Writes that change nothing do not count."""

    writes_left: int
    seen: set

    async def request(self, method, path, params=None, **options):
        if method != "GET" and self.writes_left <= 0:
            raise Cut
        reply = await super().request(method, path, params, **options)
        self.seen.add(dig(options.get("body"), "metadata", "resourceVersion") or "")
        if (
            method != "GET"
            and (version := dig(reply, "metadata", "resourceVersion") or path) not in self.seen
        ):
            self.seen.add(version)
            self.writes_left -= 1
            if self.writes_left <= 0:
                raise Cut
        return reply


def take_over(cluster, budgets):
    """Each run gets the next of `budgets` writes. Returns how many runs were cut off."""
    seen = set()

    async def run(budget):
        async with aclosing(_Failing.connect(cluster.endpoint)) as client:
            client.writes_left, client.seen = budget, seen
            kueue = await survey.survey(client, NAMESPACE, None)
            for step in await steps.Takeover(client, kueue, force=False).plan():
                await step.run()

    for cuts, budget in enumerate(budgets):
        with suppress(Cut):
            asyncio.run(run(budget))
            return cuts
    raise AssertionError("the take-over makes no progress")
