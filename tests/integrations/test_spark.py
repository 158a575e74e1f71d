"""What is particular to a SparkApplication: Spark works out its pods' sizes."""

from fleetqueue.api import config, names
from fleetqueue.integrations import registry, templates
from fleetqueue.integrations.job import Job
from fleetqueue.webhooks import submission
from tests.integrations.samples import SAMPLES
from tests.integrations.stored import Stored
from tests.table import table

SAMPLE = SAMPLES["sparkapplication"]
GPU, MI = "nvidia.com/gpu", 2**20


def an_application(conf=None, executor=None, **spec):
    [obj] = SAMPLE.objects
    obj["spec"] |= {"sparkConf": conf or {}, "executor": executor or {}, **spec}
    return Job(SAMPLE.kind, obj)


@table(
    "job, want",
    {
        "Spark's defaults": (an_application(), (1, 1000, 1024 + 384, None)),
        "a tenth is added to a large heap": (
            an_application(executor={"instances": 3, "cores": 4, "memory": "10g"}),
            (3, 4000, 10240 + 1024, None),
        ),
        "more for Python, which also has memory of its own": (
            an_application(
                {"spark.executor.pyspark.memory": "1g"}, {"memory": "10g"}, type="Python"
            ),
            (1, 1000, 10240 + 4096 + 1024, None),
        ),
        "a stated overhead and request, and a GPU": (
            an_application(
                executor={
                    "memoryOverhead": "100",
                    "coreRequest": "500m",
                    "gpu": {"name": GPU, "quantity": 2},
                }
            ),
            (1, 500, 1124, 2),
        ),
        "everything in sparkConf": (
            an_application(
                {
                    "spark.executor.instances": "8",
                    "spark.executor.cores": "2",
                    "spark.executor.memory": "2g",
                    "spark.memory.offHeap.enabled": "true",
                    "spark.memory.offHeap.size": "1g",
                    "spark.executor.resource.gpu.amount": "1",
                    "spark.executor.resource.gpu.vendor": "nvidia.com",
                }
            ),
            (8, 2000, 2048 + 384 + 1024, 1),
        ),
    },
)
def test_its_executors(job, want):
    pods, each = job.sizes["executor"]
    assert (pods, each["cpu"], each["memory"] // MI, each.get(GPU)) == want


@table(
    "job, want",
    {
        "client mode": (an_application(mode="client"), "spec.mode"),
        "dynamic allocation": (an_application(dynamicAllocation={"enabled": True}), "no quota"),
        "also in sparkConf": (
            an_application({"spark.dynamicAllocation.enabled": "True"}),
            "no quota",
        ),
        "Kubernetes' units": (an_application(executor={"memory": "1Gi"}), "like 512m or 4g"),
        "queued pods": (an_application(executor={"labels": {names.QUEUE_LABEL: "q"}}), "twice"),
    },
)
def test_it_is_refused_with(job, want):
    assert want in submission.job_fault(job)


def test_stopping_copies_none_of_its_own_selectors_into_its_template():
    own = {"tolerations": [{"key": "a", "operator": "Exists"}], "labels": {"a": "b"}}
    stored = Stored(SAMPLE.kind, [an_application(executor=own, nodeSelector={"zone": "a"}).obj])
    stored.start(workload := stored.admitted())
    selector = stored.job().pod_sets[1].template["spec"]["nodeSelector"]
    assert selector == {"zone": "a", "accelerator": "a100"}
    executor = templates.restored(stored.job(), workload).obj["spec"]["executor"]
    bare = {"metadata": {}, "spec": {"containers": [{"name": "spark-kubernetes-executor"}]}}
    assert executor == own | {"template": bare}


def test_what_kueue_added_to_it_is_removed_too():
    workload = Stored(SAMPLE.kind, [an_application().obj]).admitted()
    job = an_application(
        executor={"labels": {names.POD_SET_LABEL: "executor"}, "nodeSelector": {"a": "b"}}
    )
    assert job.prepared and templates.restored(job, workload).obj["spec"]["executor"] == {}


def test_it_is_off_until_it_is_listed():
    listed = f"integrations: {{frameworks: [{SAMPLE.kind.framework}]}}".encode()
    enabled = [registry.enabled(config.parse(text)) for text in (b"", listed)]
    assert [SAMPLE.kind in kinds for kinds in enabled] == [False, True]
