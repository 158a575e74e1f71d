from fleetqueue.sandbox.demo.scene import Fate, Run, Scene

RUNNING = {"status": {"ready": 1}}
COMPLETE = {"status": {"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}}


def a_race_won_by_a():
    run = Run("train", pods=1, gpus_per_pod=2, seconds=1)
    scene = Scene(["a", "b"], [run])
    for copy in run.copies.values():
        copy.see_workload({})
    run.see_workload({"status": {"clusterName": "a"}})
    run.copies["a"].see_job(RUNNING)
    return scene, run


def test_a_race_is_settled_only_when_the_losing_copy_is_gone():
    _, run = a_race_won_by_a()
    assert not run.has_one_copy()
    run.copies["b"].see_workload(None)
    assert run.has_one_copy()


def test_a_copy_is_stale_until_both_its_workload_and_its_job_are_gone():
    _, run = a_race_won_by_a()
    run.see_workload({"status": {}})
    run.see_workload({"status": {"clusterName": "b"}})
    assert run.state == "moved to b"
    run.copies["a"].see_workload(None)
    assert run.fate("a") is Fate.STALE
    run.copies["a"].see_job(None)
    assert run.fate("a") is Fate.STALE_REMOVED


def test_a_complete_job_counts_only_if_it_was_seen_running_on_its_winner():
    scene, run = a_race_won_by_a()
    assert scene.unfinished() == ["train"]
    run.see_job(COMPLETE)
    assert scene.unfinished() == []
    run.see_workload({"status": {"clusterName": "b"}})
    assert scene.unfinished() == ["train"]
    assert scene.leftovers() == ["train on a", "train on b"]
