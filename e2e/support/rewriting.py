"""A cluster's own admission webhook, which changes every new Job, as a policy engine does."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from e2e.support.manifests import JOB
from fleetqueue.api.resources import MUTATING_WEBHOOKS
from fleetqueue.webhooks.certificates import Authority

IMAGE = "mirror.example.com/busybox:1.37"
PATCH = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": IMAGE}]


class Rewriter(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
        response["patch"] = base64.b64encode(json.dumps(self.server.patch).encode()).decode()
        body = json.dumps(review | {"response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def images_rewritten(team, worker):
    return rewritten(team, worker, PATCH)


@contextmanager
def serving(handler):
    """Yields a TLS server on loopback, and the certificate of its own authority."""
    authority, tls = Authority.generate(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_into(tls, ["127.0.0.1", "localhost"])
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server, authority.pem
        finally:
            server.shutdown()


@contextmanager
def rewritten(team, cluster, patch, kinds=(JOB,)):
    with serving(Rewriter) as (server, authority):
        server.patch = patch
        webhook = {
            "name": "policy.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team.name}},
            "rules": [
                {"apiGroups": [kind.group], "apiVersions": [kind.version]}
                | {"resources": [kind.plural], "operations": ["CREATE"]}
                for kind in kinds
            ],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(authority).decode(),
            },
        }
        team.make(cluster, MUTATING_WEBHOOKS, MUTATING_WEBHOOKS.new(team.name, webhooks=[webhook]))
        yield
