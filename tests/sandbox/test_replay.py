import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from fleetqueue.api.documents import BadDocument
from fleetqueue.cli import main
from fleetqueue.sandbox.replay import trace
from fleetqueue.scheduler.backfill.reservation import VICTIM_STOP_SECONDS
from tests.table import table

EXAMPLES = Path(__file__).parents[2] / "examples"
HEADER = "submitted,duration,gpus\n"
ONE_NODE = "workers: [{name: east}]"
# The second waits for the whole node. Of the two behind it, only the last ends in time.
BLOCKED = "submitted,duration,limit,gpus\n0,2h,4h,4\n60,1h,1h,8\n120,9h,9h,1\n180,30m,1h,1\n"


def jobs(text):
    read = trace.read(text if isinstance(text, bytes) else text.encode())
    return [job[:3] for job in read.jobs]


@table(
    "text",
    {
        "plainly": HEADER + "60,5400,8\n0,1.5,1\n",
        "by Excel in Europe": "\ufeffsep=;\r\nSubmitted;Duration;GPUs\r\n60;5400;8\r\n0;1,5;1\r\n",
        "with a title, blank rows and a comment": f"May\n\n{HEADER}60,5400,8\n,,\n# x\n0,1.5,1,,\n",
        "with spaces, quotes and units": 'submitted, duration ,gpus\n 60, "1h 30m",8.0\n0,1.5s,1',
        "as other tools name it": "num_gpu\tElapsed\tsubmission_time\n8\t1:30:00\t60\n1\t1.5\t0\n",
        "with dates": HEADER + "1970-01-01 00:01:00,5400,8\n1970-01-01T01:00:00+01:00,1.5,1\n",
        "in Latin-1": b"name,submitted,duration,gpus\ncaf\xe9,60,5400,8\nb,0,1.5,1\n",
        "in a code fence": f"```csv\n{HEADER}60,5400,8\n0,1.5,1\n```",
        "by PowerShell": (HEADER + "60,5400,8\r\n0,1.5,1\r\n").encode("utf-16"),
        "with a sum, and exponents": f"name,{HEADER}a,6E+01,5.4e3,8\nb,0,1.5,1\nTotal,60,5401.5,9",
        "with three decimals": HEADER + "60.000,5400.000,8\n0,1.500,1\n",
        "joined from two files": f"{HEADER}60,5400,8\n{HEADER}0,1.5,1\n",
    },
)
def test_a_trace_reads_the_same_however_it_is_saved(text):
    assert jobs(text) == [(0, 1.5, 1), (60, 5400, 8)]


@table(
    "text, message",
    {
        "no header": ("1,2,3", "has no header with submitted, duration and gpus"),
        "no job": (HEADER, "has no job"),
        "a missing cell": (f"title\n{HEADER}\n1,2", "line 4: gpus is missing"),
        "a word": (HEADER + "1,soon,1", "line 2: duration 'soon' is not a duration"),
        "an ambiguous number": (HEADER + '1,"1,234",1', "could have decimals or thousands"),
        "an ambiguous date": (HEADER + "01/02/2026,1,1", "'01/02/2026' is not a time"),
        "a day that is none": (HEADER + "20260228,1,1\n20260229,1,1", "line 3: .* is not a time"),
        "a spreadsheet's dates": (HEADER + "46083.33,1,1", "may be a spreadsheet's days"),
        "dates and seconds": (HEADER + "5,1,1\n2026-01-01,1,1", "line 3: submitted .* mixes"),
        "half a GPU": (HEADER + "1,1,0.5", "write a whole number"),
        "a negative time": (HEADER + "1,-5,1", "duration '-5' is out of range"),
        "a cell too many": (HEADER + "1,1,5,1", "line 2 has 4 cells"),
        "an open quote": (HEADER + '1,1,1\n"1,1,1', "line 3 is not CSV"),
        "a column twice": ("submitted,duration,gpus,num_gpu\n", "two columns give gpus"),
    },
)
def test_a_bad_row_is_named_by_its_line(text, message):
    with pytest.raises(BadDocument, match=message):
        jobs(text)


@table(
    "first, second, apart",
    {
        "days": ("20260228", "20260301", 86400),
        "minutes": ("202602282359", "202603010001", 120),
        "seconds": ("20260228235959", "20260301T000001", 2),
        "but not if the rest are seconds": ("20260228", "20269999", 9771),
    },
)
def test_a_date_needs_no_separators(first, second, apart):
    (start, *_), (end, *_) = jobs(f"{HEADER}{first},1,1\n{second},1,1")
    assert end - start == apart


def test_the_attempts_of_a_history_are_one_job():
    rows = [
        "team,job,attempt,submitted,startedAt,endedAt,gpus",
        "ml,a,2,1970-01-01T00:00:00Z,1970-01-01T03:00:00Z,1970-01-01T04:00:00Z,8",
        "ml,a,1,1970-01-01T00:00:00Z,1970-01-01T00:00:00Z,1970-01-01T02:00:00Z,8",
        "ml,runs,1,1970-01-01T00:00:00Z,1970-01-01T00:00:00Z,,8",
    ]
    read = trace.read("\n".join(rows).encode())
    assert ([job[:3] for job in read.jobs], read.left_out) == ([(0, 3 * 3600, 8)], 1)


@pytest.fixture
def simulate(tmp_path):
    def run(text, *flags, layout=ONE_NODE):
        (path := tmp_path / "layout.yaml").write_text(layout)
        return CliRunner().invoke(main, ["simulate", "-", "--layout", str(path), *flags], text)

    return run


@table("flags", {"through a manager": (), "on one cluster": ("--cluster", "east")})
def test_a_replay_reports_waits_use_and_estimates(simulate, flags):
    found = json.loads(simulate(BLOCKED, "-o", "json", *flags).stdout)
    assert found["waits"]["5-8"]["mean"] == pytest.approx(2 - 60 / 3600)
    assert found["waits"]["1"]["max"] == pytest.approx(3 - 120 / 3600)
    assert found["waits"]["1"]["mean"] == pytest.approx((3 - 120 / 3600) / 2)
    assert found["gpuHours"]["running"] == pytest.approx(8 + 8 + 9 + 0.5)
    assert found["utilization"] == pytest.approx(16.5 / 24)
    early = 2 + (35 + VICTIM_STOP_SECONDS) / 3600  # the queue may preempt
    errors = {"jobs": 1, "late": 0, "medianError": pytest.approx(early), "mostLate": 0}
    assert found["reservations"] == errors


def test_another_worker_ends_the_waits(simulate):
    result = simulate(BLOCKED, "-o", "json", layout="workers: [{name: east}, {name: west}]")
    found = json.loads(result.stdout)
    assert (found["waits"]["all"]["max"], found["clusters"]) == (0, {"east": 3, "west": 1})


def test_limits_can_be_assumed_and_are_enforced(simulate):
    text = "submitted,duration,limit,gpus\n0,2h,,8\n1,3h,1h,8\n"
    plain, assumed = (
        json.loads(simulate(text, "-o", "json", *flags).stdout)
        for flags in ((), ("--limits", "1h,4h"))
    )
    assert (plain["estimates"]["jobs"], assumed["estimates"]["jobs"]) == (0, 1)
    assert (plain["timedOut"], plain["gpuHours"]["running"]) == (1, 24)


def test_a_job_that_can_never_run_is_named_and_its_name_stays_text(simulate):
    result = simulate("name,submitted,duration,gpus,pods\n\x1b[2Jbig,0,1,16,1\n")
    assert "line 2" in result.stdout and "needs 16 nvidia.com/gpu" in result.stdout
    assert "\x1b" not in result.stdout and result.exit_code == 0


def test_a_queue_that_does_not_exist_is_named_with_its_line(simulate):
    result = simulate("submitted,duration,gpus,queue\n0,1,1,\n0,1,1,typo\n")
    assert "line 3: no LocalQueue matches" in result.stderr
    assert "default/training" in result.stderr and result.exit_code == 1


def test_a_faulty_queue_is_named_with_its_file(simulate, tmp_path):
    queue = (
        "{apiVersion: kueue.x-k8s.io/v1beta1, kind: ClusterQueue, metadata: {name: q}, spec: %s}"
    )
    (tmp_path / "q.yaml").write_text(queue % "{queueingStrategy: Fastest}")
    result = simulate(BLOCKED, layout="workers: [{name: east, queues: q.yaml}]")
    assert 'q.yaml, the queues of "east": ClusterQueue "q": spec.queueingStrategy' in result.stderr


def test_the_example_runs_in_the_lab_and_draws_its_chart(tmp_path):
    lab, chart = EXAMPLES / "lab", tmp_path / "chart.svg"
    flags = "--layout", lab / "layout.yaml", "--config", lab / "config.yaml", "--chart", chart
    command = ["simulate", EXAMPLES / "simulate/trace.csv", *flags, "-o", "json"]
    found = json.loads(CliRunner().invoke(main, list(map(str, command))).stdout)
    assert (sum(found["clusters"].values()), found["unfinished"]) == (60, [])
    assert found["preemptions"] and not found["reservations"].get("late")
    texts = [each.text for each in ElementTree.parse(chart).iter()]
    assert f"{found['waits']['all']['mean']:.2f} h (60 jobs)" in texts


def test_a_job_whose_name_looks_like_a_total_or_a_comment_is_not_dropped():
    rows = "sum,0,60,8\n#17,5,60,1\nTotal,,120,9\n# b,6,60,1\nc,7,60,2\n"
    assert jobs(f"name,{HEADER}{rows}") == [(0, 60, 8), (5, 60, 1), (7, 60, 2)]
