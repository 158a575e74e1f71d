"""Stands in for Ray itself, which simulated nodes do not run.

KubeRay asks a cluster's dashboard how a job is doing. This server is its HTTP proxy, and answers
for every dashboard: a Ray job is in the state of the pod that submitted it.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from fleetqueue.api.objects import dig
from fleetqueue.api.resources import POD
from fleetqueue.integrations.ray import RayJob
from fleetqueue.sandbox.plan import HOST


def _job_status(cluster, url):
    """From an address such as http://SERVICE.NAMESPACE.svc.cluster.local:8265/api/jobs/ID."""
    namespace, job_id = urlsplit(url).hostname.split(".")[1], url.rpartition("/")[2]
    phases = {
        pod["status"]["phase"]
        for job in cluster.list(RayJob().resource, namespace)
        if dig(job, "status", "jobId") == job_id
        for pod in cluster.list(POD, namespace, labelSelector=f"job-name={job['metadata']['name']}")
    }
    return next((p.upper() for p in ("Succeeded", "Running", "Failed") if p in phases), "PENDING")


@contextmanager
def serving(cluster):
    """Yields the proxy's address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self._answer({"status": _job_status(cluster, self.path)})

        def do_POST(self):
            self._answer({"stopped": True})

        def _answer(self, body):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()
