"""Workers go away and operators are stopped, and jobs still complete."""

import re

import pytest
from playwright.sync_api import expect

from e2e.fleet.viewing import Fleetqueue, await_view, printing
from e2e.providers import Capability
from e2e.support import manifests
from e2e.support.browser import chromium
from e2e.support.manifests import GPU
from e2e.support.team import state
from e2e.support.waiting import eventually
from fleetqueue.api.names import ON_WORKER_LOST_ANNOTATION
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, WORKLOAD


@pytest.mark.needs(Capability.CUT_LINK)
def test_a_job_moved_after_one_failed_and_one_succeeded_pod_completes(team, provider, east, west):
    def end_a_pod(worker, phase):
        pod = key_of(eventually(lambda: job.running_pods(worker))[0])
        worker.end_pod(pod, phase)
        eventually(lambda: pod not in map(key_of, job.running_pods(worker)))

    team.fleet(8, 0)
    main = manifests.container(command=manifests.UNTIL_ENDED, resources={"limits": {GPU: 1}})
    job = team.submit("train", pods=2, pod={"containers": [main]}).runs(east)
    end_a_pod(east, "Failed")
    end_a_pod(east, "Succeeded")
    eventually(lambda: (job.status("failed"), job.status("succeeded")), (1, 1))
    started = job.status("startTime")

    team.set_gpus(west, 8)
    provider.set_link(east.name, "cut")
    job.runs(west)
    provider.set_link(east.name, "up")
    eventually(job.places, [west])
    end_a_pod(west, "Succeeded")
    end_a_pod(west, "Succeeded")

    job.completes()
    assert [job.status(field) for field in ("succeeded", "failed", "startTime")] == [2, 1, started]


@pytest.mark.needs(Capability.CUT_LINK)
def test_a_silent_worker_holds_up_no_other_and_turns_inactive(team, provider, manager, east, west):
    """`logs -f` and the dashboard say that they have lost a log there, and go on afterwards."""
    team.fleet(8, 0)
    spec = printing("echo before; sleep 10; echo meanwhile; sleep infinity")
    team.submit("talker", spec=spec, annotations={ON_WORKER_LOST_ANNOTATION: "Wait"}).runs(east)
    team.set_gpus(west, 8)
    await_view(manager)
    fleetqueue = Fleetqueue(provider, team)
    with (
        fleetqueue.start("logs", "-f", "talker") as logs,
        fleetqueue.start("dashboard", "--port", "0") as dashboard,
        chromium() as browser,
    ):
        page = browser.new_page()
        page.goto(dashboard.prints(r"http://\S+")[0])
        page.get_by_role("row", name="talker").click()
        pane, source = page.locator("#log"), page.locator("#log-source")
        expect(pane).to_contain_text("before")
        expect(page.locator("#timeline")).to_contain_text(f'Admitted on worker "{east.name}"')
        expect(page.locator("#workers")).to_contain_text(east.name)
        expect(page.locator("#queues")).to_contain_text(team.cluster_queue())
        logs.prints("before\n")
        provider.set_link(east.name, "stall")
        for job in [team.submit(f"train-{n}", seconds=0) for n in range(4)]:
            job.completes()
        expect(page.get_by_role("row", name="train-3")).to_be_visible()
        silent = (False, "ClientConnectionFailed", "the API server did not answer in time")
        eventually(lambda: state(manager.get(MULTIKUEUE_CLUSTER, east.name)), silent)
        logs.prints("cannot give the log now: .*; still trying\n")
        expect(source).to_contain_text(f'Worker "{east.name}" cannot give the log now')
        expect(pane).to_contain_text("before")
        provider.set_link(east.name, "up")
        logs.prints("meanwhile\n")
        expect(pane).to_contain_text("meanwhile")
        expect(source).to_have_text(re.compile("^talker-[a-z0-9]+$"))
        assert pane.inner_text().count("before") == 1
    assert logs.output.count("before") == 1


def test_a_log_is_kept_though_its_worker_stops_the_job_while_the_manager_is_down(
    team, provider, manager, east, restart
):
    team.fleet(8)
    spec = printing("echo begun; sleep infinity")
    spec["template"]["spec"]["terminationGracePeriodSeconds"] = 2
    job, fleetqueue = team.submit("train", spec=spec).runs(east), Fleetqueue(provider, team)
    await_view(manager)
    eventually(lambda: fleetqueue("logs", "train", "--tail", "1").stdout, "begun\n")
    provider.stop_operator(manager.name)
    east.patch(WORKLOAD, job.workload_key, {"spec": {"active": False}})
    eventually(lambda: job.pods(east), [])
    restart(manager)
    await_view(manager)
    eventually(lambda: "endedAt" in job.workload()["status"]["attempts"][0])
    asked = ("logs", "train", "--attempt", "1", "--tail", "1")
    eventually(lambda: fleetqueue(*asked).stdout, "begun\n")
    assert "estimated" not in job.workload()["status"]["attempts"][0]
