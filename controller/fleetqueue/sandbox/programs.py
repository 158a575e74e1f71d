"""The programs of a sandbox: the files that each one reads, and its command line."""

import sys
from dataclasses import replace

import orjson

from fleetqueue.api.objects import Json
from fleetqueue.clusters import kubeconfig
from fleetqueue.kube.client import Endpoint
from fleetqueue.sandbox import pki, real
from fleetqueue.sandbox.layout import MANAGER
from fleetqueue.sandbox.plan import HOST, NAMESPACE, Cluster, Component, Files, Plan, url

OPERATOR_USER = f"system:serviceaccount:{NAMESPACE}:fleetqueue"
MANAGER_USER = "fleetqueue-manager"
CONTROLLERS = (
    "job-controller",
    "resourceclaim-controller",
    "garbage-collector-controller",
    "namespace-controller",
    "ttl-after-finished-controller",
    "serviceaccount-controller",
    "disruption-controller",
    "clusterrole-aggregation-controller",
    "node-lifecycle-controller",
    "taint-eviction-controller",
    "pod-garbage-collector-controller",
    "cronjob-controller",
    "deployment-controller",
    "replicaset-controller",
    "statefulset-controller",
    "resourcequota-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
)
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Metadata", "users": [OPERATOR_USER, MANAGER_USER]},
        {"level": "Metadata", "userGroups": [f"system:serviceaccounts:{NAMESPACE}"]},  # after join
    ],
}
# Python must not import from the directory that it happens to be started in.
PYTHON = (sys.executable, "-P", "-m")


def write_files(files: Files, plan: Plan) -> None:
    # Each of these trusts any certificate of its authority, so each has its own.
    for name, serves in (("etcd", True), ("front-proxy", False), ("kubelet-client", False)):
        authority = pki.Authority(name)
        pki.write_private(files.state / f"{name}-ca.crt", authority.certificate)
        authority.issue(name, serves=serves).write(files.state / name)
    pki.write_private(files.state / "audit-policy.json", orjson.dumps(AUDIT_POLICY))
    admins = {}
    for name, cluster in plan.clusters.items():
        admins[name] = _write_credentials(files, plan, cluster)
        write_config(files, name, plan.config)
    pki.write_private(files.kubeconfig, kubeconfig.render(admins))


def write_config(files: Files, cluster: str, config: Json) -> None:
    ours = config.get("fleetqueue") or {}
    history = {"database": f"sqlite:///{files.state / cluster / 'history.db'}"}
    history |= ours.get("history") or {}
    if cluster != MANAGER:
        history["database"] = ""  # its jobs are in the manager's
    config = config | {"fleetqueue": ours | {"history": history}}
    pki.write_private(files.operator_config(cluster), orjson.dumps(config))


def _write_credentials(files: Files, plan: Plan, cluster: Cluster) -> Endpoint:
    directory = files.state / cluster.name
    authority = pki.Authority(cluster.name)
    pki.write_private(directory / "ca.crt", authority.certificate)
    pki.write_private(directory / "service-accounts.key", pki.signing_key())
    from_pods = real.GATEWAY, str(real.services(cluster.number)[1])
    authority.issue("kube-apiserver", serves=True, also_at=from_pods).write(directory / "apiserver")
    # OpenSSL sends along the issuer of a client's certificate if it trusts that issuer, and the API
    # server then checks three signatures in each request instead of one.
    clients = pki.Authority(f"{cluster.name} clients")
    pki.write_private(directory / "client-ca.crt", authority.certificate + clients.certificate)

    def client(server: str, user: str, group: str = "") -> Endpoint:
        return replace(clients.endpoint(server, user, group), authority=authority.certificate)

    admin = client(cluster.server, "admin", "system:masters")
    access = {
        directory / "admin.kubeconfig": admin,
        # Under its usual name, by which a CronJob's Jobs are known.
        directory / "controller-manager.kubeconfig": authority.endpoint(
            cluster.server, "system:kube-controller-manager", "system:masters"
        ),
        directory / "operator.kubeconfig": client(cluster.server, OPERATOR_USER),
    }
    if cluster.link_port:
        access[files.manager_access(cluster.name)] = client(url(cluster.link_port), MANAGER_USER)
    if plan.nodes == "real":
        server = f"https://{real.GATEWAY}:{cluster.api_port}"
        access[directory / "kube-proxy.kubeconfig"] = authority.endpoint(
            server, "system:kube-proxy"
        )
        for node in cluster.nodes:
            kubelet = authority.endpoint(server, f"system:node:{node.name}", "system:nodes")
            access[directory / f"node-{node.name}.kubeconfig"] = kubelet
    for path, endpoint in access.items():
        pki.write_private(path, kubeconfig.render({cluster.name: endpoint}))
    return admin


def etcd(files: Files, plan: Plan) -> list[str]:
    clients, peers = url(plan.etcd_port), url(plan.etcd_peer_port)
    tls = {
        "cert-file": files.state / "etcd.crt",
        "key-file": files.state / "etcd.key",
        "trusted-ca-file": files.state / "etcd-ca.crt",
        "client-cert-auth": "true",
    }
    flags: Json = {
        "data-dir": files.state / "etcd-data",
        "listen-client-urls": f"{clients},{plan.etcd_socket}",
        "advertise-client-urls": clients,
        "listen-peer-urls": peers,
        "initial-advertise-peer-urls": peers,
        "initial-cluster": f"default={peers}",
        "enable-grpc-gateway": "false",
        "unsafe-no-fsync": "true",
        "logger": "zap",
        **tls,
        **{f"peer-{flag}": value for flag, value in tls.items()},
    }
    return [str(plan.tools / "etcd"), *_flags(flags)]


def command(files: Files, plan: Plan, cluster: Cluster, component: Component) -> list[str]:
    directory = files.state / cluster.name
    if component == "operator":
        options = {
            "kubeconfig": directory / "operator.kubeconfig",
            "namespace": NAMESPACE,
            "config": files.operator_config(cluster.name),
            "webhook-address": f"{HOST}:{cluster.webhook_port}",
            "http-address": f"{HOST}:{cluster.http_port}",
        }
        return [*PYTHON, "fleetqueue", "run", *_flags(options)]
    if component == "apiserver":
        flags = _apiserver_flags(files, plan, cluster)
    else:
        flags = {
            "kubeconfig": directory / "admin.kubeconfig",
            "secure-port": 0,
            "leader-elect": "false",
            "kube-api-qps": 500,
            "kube-api-burst": 1000,
        }
    if component == "controller-manager":
        flags["kubeconfig"] = directory / "controller-manager.kubeconfig"
        flags["controllers"] = ",".join(_controllers(plan))
        flags["root-ca-file"] = directory / "ca.crt"
        flags["feature-gates"] = "WatchListClient=false"  # as the API server does not offer it
    return [str(plan.tools / f"kube-{component}"), *_flags(flags)]


def _controllers(plan: Plan) -> list[str]:
    if plan.nodes == "real":
        return ["*"]
    # A bare sandbox's operators are run by hand, so simulated copies would only mislead.
    unwanted = "deployment-controller" if plan.bare else ""
    return [name for name in CONTROLLERS if name != unwanted]


def _apiserver_flags(files: Files, plan: Plan, cluster: Cluster) -> Json:
    directory = files.state / cluster.name
    flags: Json = {
        "bind-address": plan.bind_address,
        "advertise-address": HOST,
        "secure-port": cluster.api_port,
        "tls-cert-file": directory / "apiserver.crt",
        "tls-private-key-file": directory / "apiserver.key",
        "client-ca-file": directory / "client-ca.crt",
        "anonymous-auth": "false",
        "authorization-mode": "RBAC",
        "etcd-servers": plan.etcd_socket,
        "etcd-prefix": f"/{cluster.name}",
        "service-account-issuer": "https://kubernetes.default.svc",
        "service-account-key-file": directory / "service-accounts.key",
        "service-account-signing-key-file": directory / "service-accounts.key",
        "service-cluster-ip-range": real.services(cluster.number),
        "requestheader-client-ca-file": files.state / "front-proxy-ca.crt",
        "requestheader-allowed-names": "front-proxy",
        "requestheader-username-headers": "X-Remote-User",
        "requestheader-group-headers": "X-Remote-Group",
        "requestheader-extra-headers-prefix": "X-Remote-Extra-",
        "proxy-client-cert-file": files.state / "front-proxy.crt",
        "proxy-client-key-file": files.state / "front-proxy.key",
        # Endpoints may not hold a loopback address.
        "endpoint-reconciler-type": "none",
        # These need progress notifications that etcd 3.4.16 does not send reliably.
        "feature-gates": "WatchList=false,SizeBasedListCostEstimate=false",
        # No node controller runs to lift the taint that this plugin puts on a new node.
        "disable-admission-plugins": "TaintNodesByCondition",
        # Otherwise open watches hold a stopping server for a minute.
        "shutdown-watch-termination-grace-period": "1s",
    }
    if plan.nodes == "real":
        flags |= {
            "advertise-address": real.GATEWAY,
            "endpoint-reconciler-type": "lease",
            "authorization-mode": "Node,RBAC",
            "allow-privileged": "true",
            # Straight to pods. Through a node's kube-proxy, webhooks would fail with that node.
            # Local operators have ExternalName Services, which this routing refuses.
            "enable-aggregator-routing": str(plan.bare).lower(),
            "kubelet-preferred-address-types": "InternalIP",
            "kubelet-client-certificate": files.state / "kubelet-client.crt",
            "kubelet-client-key": files.state / "kubelet-client.key",
        }
    elif plan.bare:
        # With no kube-proxy, a Service works only if a local process can listen on its address.
        flags["service-cluster-ip-range"] = "127.96.0.0/16"
    if plan.bare:
        flags["enable-admission-plugins"] = "OwnerReferencesPermissionEnforcement"
    if plan.audit:
        flags["audit-policy-file"] = files.state / "audit-policy.json"
        flags["audit-log-path"] = files.audit(cluster.name)
    return flags


def _flags(values: Json) -> list[str]:
    return [f"--{flag}={value}" for flag, value in values.items()]
