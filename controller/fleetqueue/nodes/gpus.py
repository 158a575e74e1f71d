"""Which resources are GPUs, and what a node's GPU type is called."""

import re
from collections.abc import Iterable, Mapping

# Not every extended resource: network cards and /dev/kvm are ones too.
_GPU = re.compile(r"(?!deviceclass\.)[^/]+/(gpu|gpu\.shared|mig-.+|tpu|neuron|gaudi|i915|xe)")
TYPE_LABELS = (
    "gpu",
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "accelerator",
)
"""In the order in which they are tried."""
_NO_TYPE = {"nvidia", "tesla", "amd", "instinct", "true", "false", "yes", "no", "on", "off", "none"}


def among(resources: Iterable[str]) -> list[str]:
    return sorted(filter(_GPU.fullmatch, resources))


def type_of(labels: Mapping[str, str]) -> tuple[str, dict[str, str]] | None:
    """The name, such as `a100-sxm4-80gb` for `NVIDIA-A100-SXM4-80GB`, and its label."""
    for key in TYPE_LABELS:
        words = re.findall("[a-z0-9]+", labels.get(key, "").lower())
        if name := "-".join(word for word in words if word not in _NO_TYPE):
            return name, {key: labels[key]}
    return None
