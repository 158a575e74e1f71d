"""A fleet whose operators are pods that kubelets run."""

import json
import re
import subprocess

from e2e.providers.chart import ChartProvider
from e2e.support.waiting import eventually
from fleetqueue.sandbox.plan import NAMESPACE

ROLLOUT_SECONDS = 300


class DeployedProvider(ChartProvider):
    """A subclass supplies the clusters, with the image on their nodes."""

    def __init__(self, *fleet, image):
        super().__init__(*fleet)
        self.image = image
        self._followed, self._urls = set(), {}
        repository, _, tag = image.rpartition(":")
        # One replica, so that an operator has one log and its metrics are the leader's.
        self.values["replicas"] = 1
        self.values["image"] = {"repository": repository, "tag": tag, "pullPolicy": "Never"}
        self.values["resources"] = {"requests": {"cpu": "100m"}}

    def await_operator(self, cluster):
        rollout = "rollout", "status", "deployment/fleetqueue", f"--timeout={ROLLOUT_SECONDS}s"
        self.kube(cluster, *rollout)
        for name in self.operator_pods(cluster).keys() - self._followed:
            self._followed.add(name)
            with self._log(cluster).open("ab") as log:
                self._kubectl_in_background(cluster, "logs", "--follow", name, stdout=log)
        # A ready pod is in the Service only once its endpoints have been published.
        probe = "create", "job", "probe", "--image=none", "--dry-run=client", "--output=json"
        job = json.loads(self.kube(cluster, *probe))
        job["metadata"] |= {"namespace": "default", "labels": {"kueue.x-k8s.io/queue-name": "q"}}
        submit = [*self.kubectl_for(cluster), "create", "--dry-run=server", "--filename=-"]
        text = json.dumps(job).encode()
        eventually(lambda: subprocess.run(submit, input=text, capture_output=True).returncode, 0)

    def operator_pods(self, cluster, terminating=False):
        selector = "--selector=app.kubernetes.io/name=fleetqueue"
        pods = json.loads(self.kube(cluster, "get", "pods", selector, "--output=json"))["items"]
        return {
            pod["metadata"]["name"]: pod
            for pod in pods
            if terminating or "deletionTimestamp" not in pod["metadata"]
        }

    def operator_log(self, cluster):
        return self._log(cluster).read_text(errors="replace")

    def operator_url(self, cluster):
        [name] = self.operator_pods(cluster)
        if name not in self._urls:
            words = "port-forward", name, ":http"
            tunnel = self._kubectl_in_background(cluster, *words, stdout=subprocess.PIPE)
            address = re.search(r"127\.0\.0\.1:\d+", tunnel.stdout.readline().decode())
            self._urls[name] = f"http://{address[0]}"
        return self._urls[name]

    def _log(self, cluster):
        (self.directory / "logs").mkdir(exist_ok=True)
        return self.directory / "logs" / f"{cluster}-operator.log"

    def _kubectl_in_background(self, cluster, *words, stdout):
        command = [*self.kubectl_for(cluster), f"--namespace={NAMESPACE}", *words]
        process = self.cleanup.enter_context(subprocess.Popen(command, stdout=stdout))
        self.cleanup.callback(process.terminate)
        return process
