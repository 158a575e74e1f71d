"""The job kinds' own controllers: where their manifests are, and how each one is started."""

import base64
import ctypes
import json
import os
import signal
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from e2e.controllers import ray_dashboard
from e2e.support.cluster import Cluster, Refused
from e2e.support.waiting import eventually
from fleetqueue.api.objects import Resource, dig, key_of
from fleetqueue.api.resources import MUTATING_WEBHOOKS, NAMESPACE, SECRET, VALIDATING_WEBHOOKS
from fleetqueue.clusters import kubeconfig
from fleetqueue.integrations.serving import LeaderWorkerSet
from fleetqueue.sandbox import pki
from fleetqueue.sandbox.plan import HOST, free_ports
from tests.integrations.samples import SAMPLES, example

CONFIG_MAP = Resource("v1", "ConfigMap", "configmaps")
_RUNTIME = Resource(
    "trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "clustertrainingruntimes"
)
# Below TMPDIR, this is where controller-runtime reads a webhook server's certificate.
CERTIFICATES = "k8s-webhook-server/serving-certs"
_PORTS = free_ports()
_PR_SET_PDEATHSIG = 1
# The binary is opened first, since the mount may hide it.
_WITH_ITS_OWN_TMP = (
    *("unshare", "--map-root-user", "--mount", "sh", "-c"),
    'exec 3<"$0" && mount --bind "$TMPDIR" /tmp && '
    'TMPDIR=/tmp KUBECONFIG=/tmp/kubeconfig exec /proc/self/fd/3 "$@"',
)


@dataclass(frozen=True)
class Instance:
    """One controller on one cluster."""

    cluster: Cluster
    directory: Path
    namespace: str
    port: int
    cleanup: ExitStack

    def create(self, resource, name, **fields):
        self.cluster.create(resource, resource.new(f"{self.namespace}/{name}", **fields))


@dataclass(frozen=True)
class Controller:
    name: str
    kinds: tuple[str, ...]
    crd_files: str
    webhook_file: str | None
    """These two are below the directory of its manifests."""
    configure: Callable[[Instance], tuple[list[str], dict[str, str]]]
    """Returns its arguments and its environment."""
    launcher: tuple[str, ...] = ()
    pod_label: str = ""
    """Its manifests are patched to send only pods with this label to its webhooks."""

    @property
    def variables(self):
        prefix = self.name.upper().replace("-", "_")
        return f"{prefix}_BINARY", f"{prefix}_MANIFESTS"

    @property
    def is_given(self):
        return all(map(os.environ.get, self.variables))

    def skip_unless_given(self):
        if not self.is_given:
            pytest.skip(f"set {' and '.join(self.variables)} to test against {self.name}")

    def crds(self):
        paths = sorted(Path(os.environ[self.variables[1]]).glob(self.crd_files))
        assert paths, f"{self.variables[1]} has no {self.crd_files}"
        return [yaml.load(path.read_bytes(), yaml.CSafeLoader) for path in paths]


def _jobset(instance, api_version="config.jobset.x-k8s.io/v1alpha1"):
    settings = {
        "apiVersion": api_version,
        "kind": "Configuration",
        "webhook": {
            "host": HOST,
            "port": instance.port,
            "certDir": str(instance.directory / CERTIFICATES),
        },
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
    }
    (instance.directory / "config").write_text(json.dumps(settings))
    return [f"--config={instance.directory / 'config'}"], {}


def _lws(instance):
    return _jobset(instance, "config.lws.x-k8s.io/v1alpha1")


def _trainer(instance):
    [runtime] = example("kinds/training-runtime")
    runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["backoffLimit"] = 0
    instance.cluster.create(_RUNTIME, runtime)
    settings = {
        "apiVersion": "config.trainer.kubeflow.org/v1alpha1",
        "kind": "Configuration",
        "webhook": {"host": HOST, "port": instance.port},
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0", "secureServing": False},
        "leaderElection": {"leaderElect": False},
        "certManagement": {"enable": False},
    }
    (instance.directory / "config").write_text(json.dumps(settings))
    return [f"--config={instance.directory / 'config'}"], {}


_TRAINING_KINDS = ("jaxjob", "paddlejob", "pytorchjob", "tfjob", "xgboostjob")


def _training_operator(instance):
    # It cannot be told not to make a certificate, and wants a Secret for that one.
    instance.create(SECRET, "training-operator-webhook-cert")
    arguments = [
        "--metrics-bind-address=0",
        "--health-probe-bind-address=0",
        "--kube-api-qps=200",
        f"--webhook-server-port={instance.port}",
        *(f"--enable-scheme={kind}" for kind in _TRAINING_KINDS),
    ]
    return arguments, {"MY_POD_NAMESPACE": instance.namespace}


def _mpi_operator(instance):
    return [f"--lock-namespace={instance.namespace}", "--kube-api-qps=200"], {}


def _kuberay(instance):
    proxy = instance.cleanup.enter_context(ray_dashboard.serving(instance.cluster))
    arguments = [
        "--metrics-addr=0",
        "--health-probe-bind-address=0",
        "--enable-leader-election=false",
    ]
    return arguments, {"HTTP_PROXY": proxy}


def _appwrapper(instance):
    settings = {
        "certManagement": {
            "certificateDir": str(instance.directory / CERTIFICATES),
            "webhookSecretName": "unused-certificate",
        },
        "controllerManager": {"metrics": {"bindAddress": "0"}, "health": {"bindAddress": "0"}},
    }
    instance.create(SECRET, "unused-certificate")
    instance.create(CONFIG_MAP, "settings", data={"config.yaml": json.dumps(settings)})
    return ["--config=settings"], {"NAMESPACE": instance.namespace}


LWS = Controller(
    "lws",
    (),  # it has no Workload of its own; see test_serving.py
    "crd/bases/*.yaml",
    "webhook/manifests.yaml",
    _lws,
    pod_label="leaderworkerset.sigs.k8s.io/name",
)
ALL = (
    LWS,
    Controller(
        "trainer",
        ("trainjob",),
        "base/crds/trainer.*.yaml",
        "base/webhook/manifests.yaml",
        _trainer,
    ),
    Controller(
        "jobset",
        ("jobset",),
        "components/crd/bases/*.yaml",
        "components/webhook/manifests.yaml",
        _jobset,
    ),
    # Without its own, older MPIJob, whose CRD has the name of the MPI operator's.
    Controller(
        "training-operator",
        _TRAINING_KINDS,
        "base/crds/kubeflow.org_[!m]*.yaml",
        "base/webhook/manifests.yaml",
        _training_operator,
        _WITH_ITS_OWN_TMP,  # it waits for a certificate below /tmp, whatever TMPDIR says
    ),
    Controller("mpi-operator", ("mpijob",), "base/kubeflow.org_*.yaml", None, _mpi_operator),
    # KubeRay's webhooks are off unless they are asked for.
    Controller("kuberay", ("raycluster", "rayjob"), "crd/bases/*.yaml", None, _kuberay),
    Controller(
        "appwrapper", ("appwrapper",), "crd/bases/*.yaml", "webhook/manifests.yaml", _appwrapper
    ),
)
OF_KIND = {kind: controller for controller in ALL for kind in controller.kinds}


@contextmanager
def running(controller: Controller, cluster: Cluster, directory: Path):
    """Yields a function that waits until its webhooks answer. Its log goes to `directory`."""
    binary, manifests = (Path(os.environ[variable]) for variable in controller.variables)
    authority = pki.Authority(controller.name)
    (directory / CERTIFICATES).mkdir(parents=True)
    authority.issue(controller.name, serves=True).write(directory / CERTIFICATES / "tls")
    (directory / "kubeconfig").write_bytes(kubeconfig.render({cluster.name: cluster.endpoint}))
    with ExitStack() as cleanup:
        instance = Instance(cluster, directory, f"{controller.name}-system", next(_PORTS), cleanup)
        cluster.create(NAMESPACE, NAMESPACE.new(instance.namespace))
        arguments, environment = controller.configure(instance)
        if controller.webhook_file:
            source = manifests / controller.webhook_file
            _register_webhooks(instance, source, authority.certificate, controller.pod_label)
        environment |= {
            "KUBECONFIG": str(directory / "kubeconfig"),
            "PATH": os.environ["PATH"],
            "TMPDIR": str(directory),
            "PORT": str(instance.port),  # for those with no such option: see docs/development.md
            "KUBE_FEATURE_WatchListClient": "false",  # as the API server does not offer it
        }
        process = subprocess.Popen(
            [*controller.launcher, binary, *arguments],
            env=environment,
            stdout=cleanup.enter_context((directory / "log").open("w")),
            stderr=subprocess.STDOUT,
            preexec_fn=lambda: ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)

        def answers():
            if process.poll() is not None:
                pytest.fail(f"{controller.name} exited; see {directory / 'log'}")
            with suppress(Refused):
                probes = [(SAMPLES[k].kind, SAMPLES[k].objects[0]) for k in controller.kinds]
                served = LeaderWorkerSet(), *example("kinds/leaderworkerset")
                return all(_try_to_create(cluster, *each) for each in probes or [served])

        yield lambda: eventually(answers, timeout=120)


def _try_to_create(cluster, kind, obj):
    obj["metadata"] = {"namespace": "default", "name": "probe"}
    return cluster.create(kind.resource, obj, dryRun="All")


def _register_webhooks(instance, source, authority, pod_label):
    def pointed_here(webhook):
        path = dig(webhook, "clientConfig", "service", "path")
        at = {"url": f"https://{HOST}:{instance.port}{path}"}
        if pod_label and webhook["rules"][0]["resources"] == ["pods"]:
            webhook["objectSelector"] = {
                "matchExpressions": [{"key": pod_label, "operator": "Exists"}]
            }
        return webhook | {"clientConfig": at | {"caBundle": base64.b64encode(authority).decode()}}

    for obj in yaml.safe_load_all(source.read_bytes()):
        resource = next(r for r in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS) if r.describes(obj))
        webhooks = [pointed_here(webhook) for webhook in obj["webhooks"]]
        name = f"{instance.namespace}-{key_of(obj)}"
        instance.cluster.create(resource, resource.new(name, webhooks=webhooks))
