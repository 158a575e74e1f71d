"""The configuration of a node's programs, and of a cluster's DNS."""

from pathlib import Path

import orjson

from fleetqueue.sandbox.nodes import MAX_PODS
from fleetqueue.sandbox.real import PODS, Addresses
from fleetqueue.sandbox.real.registry import PAUSE

_CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{bin_dir = "/opt/tools", conf_dir = "/etc/node/cni"}}
registry = {{config_path = "/etc/registries"}}
"""


def node_files(addresses: Addresses) -> dict[str, bytes]:
    """Return a node's configuration files, by their paths below /etc/node."""
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        # Registering would take the GPUs from the Node, as no device plugin vouches for them.
        "registerNode": False,
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": False},
            "x509": {"clientCAFile": "/etc/node/kubelet-clients.crt"},
        },
        "authorization": {"mode": "AlwaysAllow"},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "clusterDNS": [addresses.dns],
        "clusterDomain": "cluster.local",
        "maxPods": MAX_PODS,
        "registryPullQPS": 0,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        # The rest keeps it from judging, or changing, the machine that it really runs on.
        "featureGates": {"KubeletInUserNamespace": True},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "localStorageCapacityIsolation": False,
        "evictionHard": {},
        "imageGCHighThresholdPercent": 100,
        "makeIPTablesUtilChains": False,
        "failSwapOn": False,
    }
    proxy = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": "/etc/node/kube-proxy.kubeconfig"},
        "clusterCIDR": PODS,
        "oomScoreAdj": 0,
        # Zero leaves these alone.
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    }
    ipam = {"type": "host-local", "subnet": addresses.pods, "routes": [{"dst": "0.0.0.0/0"}]}
    ipam["dataDir"] = "/run/cni"  # so that a new boot finds every address free
    ports = {"type": "portmap", "capabilities": {"portMappings": True}}
    cni = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}, ports]}
    return {
        "containerd.toml": _CONTAINERD.encode(),
        "kubelet.json": orjson.dumps(kubelet),
        "kube-proxy.json": orjson.dumps(proxy),
        "cni/pods.conflist": orjson.dumps(cni),
    }


def corefile(address: str, kubeconfig: Path, context: str) -> bytes:
    return f""".:53 {{
        bind {address}
        kubernetes cluster.local in-addr.arpa {{
            kubeconfig {kubeconfig} {context}
            pods insecure
        }}
    }}""".encode()
