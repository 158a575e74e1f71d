"""A plain, blocking client for tests. It shares no code with the operator's."""

import http.client
import json
import ssl
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlencode, urlsplit

from e2e.providers.base import Capability
from fleetqueue.api.objects import key_of, namespace_of, split_key
from fleetqueue.api.resources import POD


class Refused(Exception):
    def __init__(self, status):
        super().__init__(status["message"])
        self.code = status["code"]


class Cluster:
    def __init__(self, provider, name):
        self.name, self._provider = name, provider
        self.endpoint = provider.endpoint(name)
        self._kubectl = [provider.kubectl, f"--kubeconfig={provider.kubeconfig}", "--context", name]
        self._tls = ssl.create_default_context(cadata=self.endpoint.authority.decode())
        if self.endpoint.certificate:
            with tempfile.NamedTemporaryFile(buffering=0) as file:
                file.write(self.endpoint.certificate + self.endpoint.key)
                self._tls.load_cert_chain(file.name)
        self._thread = threading.local()

    def __repr__(self):
        return self.name

    def kubectl(self, *arguments, stdin=None):
        return subprocess.run(
            [*self._kubectl, *arguments], input=stdin, capture_output=True, text=True, timeout=90
        )

    def get(self, resource, key):
        try:
            return self.request("GET", resource.path(key))
        except Refused as error:
            if error.code != 404:
                raise
            return None

    def list(self, resource, namespace="", **params):
        return self.request("GET", f"{resource.collection(namespace)}?{urlencode(params)}")["items"]

    def create(self, resource, obj, **params):
        path = f"{resource.collection(namespace_of(obj))}?{urlencode(params)}"
        return self.request("POST", path, obj)

    def patch(self, resource, key, patch, subresource=""):
        path = resource.path(key) + subresource
        return self.request("PATCH", path, patch, "application/merge-patch+json")

    def edit_status(self, resource, key, edit):
        """Change the status in place, again if someone else wrote first."""
        for _ in range(20):
            obj = self.get(resource, key)
            edit(obj.setdefault("status", {}))
            try:
                return self.request("PUT", f"{resource.path(key_of(obj))}/status", obj)
            except Refused as error:
                if error.code != 409:
                    raise
        raise AssertionError(f"{resource.kind} {key} keeps changing")

    def end_pod(self, key, phase):
        """On a real node its command must be `manifests.UNTIL_ENDED`."""
        if Capability.SIMULATED_NODES in self._provider.capabilities:
            self.patch(POD, key, {"status": {"phase": phase}}, "/status")
            return
        namespace, name = split_key(key)
        script = f"touch /tmp/{phase}; killall sleep"
        done = self.kubectl("exec", "-n", namespace, name, "--", "sh", "-c", script)
        assert done.returncode in (0, 137), done.stderr  # the container's end may kill the script

    def delete(self, resource, key, propagation="Background"):
        try:
            self.request("DELETE", resource.path(key), {"propagationPolicy": propagation})
        except Refused as error:
            if error.code != 404:
                raise

    def request(self, method, path, body=None, content_type="application/json"):
        if not hasattr(self._thread, "connection"):
            self._thread.connection = self._connect()
        try:
            response = self._send(self._thread.connection, method, path, body, content_type)
        except (OSError, http.client.HTTPException):  # the server closes idle connections
            self._thread.connection = self._connect()
            response = self._send(self._thread.connection, method, path, body, content_type)
        answer = json.load(response)
        if response.status >= 300:
            raise Refused(answer)
        return answer

    @contextmanager
    def history(self, resource, namespace, react=lambda event, obj: None):
        """Yields a list that grows by every (event type, object) from now on."""
        events, connection = [], self._connect()
        path = f"{resource.collection(namespace)}?watch=true&resourceVersion=0"
        response = self._send(connection, "GET", path)

        def follow():
            with suppress(OSError, ValueError, http.client.HTTPException):
                for event in map(json.loads, response):
                    events.append((event["type"], event["object"]))
                    react(*events[-1])

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield events
        finally:
            connection.sock.shutdown(2)
            thread.join()
            connection.close()

    def _connect(self):
        server = urlsplit(self.endpoint.server)
        return http.client.HTTPSConnection(server.netloc, context=self._tls, timeout=120)

    def _send(self, connection, method, path, body=None, content_type="application/json"):
        headers = {"Content-Type": content_type}
        if self.endpoint.token:
            headers["Authorization"] = f"Bearer {self.endpoint.token}"
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        return connection.getresponse()
