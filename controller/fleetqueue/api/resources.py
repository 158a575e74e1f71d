"""The kinds that fleetqueue reads and writes, job kinds aside."""

from fleetqueue.api.objects import Resource

_KUEUE = "kueue.x-k8s.io/v1beta2"
_ADMISSION = "admissionregistration.k8s.io/v1"

WORKLOAD = Resource(_KUEUE, "Workload", "workloads")
CLUSTER_QUEUE = Resource(_KUEUE, "ClusterQueue", "clusterqueues")
COHORT = Resource(_KUEUE, "Cohort", "cohorts")
LOCAL_QUEUE = Resource(_KUEUE, "LocalQueue", "localqueues")
RESOURCE_FLAVOR = Resource(_KUEUE, "ResourceFlavor", "resourceflavors")
TOPOLOGY = Resource(_KUEUE, "Topology", "topologies")
WORKLOAD_PRIORITY_CLASS = Resource(_KUEUE, "WorkloadPriorityClass", "workloadpriorityclasses")
ADMISSION_CHECK = Resource(_KUEUE, "AdmissionCheck", "admissionchecks")
MULTIKUEUE_CLUSTER = Resource(_KUEUE, "MultiKueueCluster", "multikueueclusters")
MULTIKUEUE_CONFIG = Resource(_KUEUE, "MultiKueueConfig", "multikueueconfigs")
PROVISIONING_REQUEST_CONFIG = Resource(
    _KUEUE, "ProvisioningRequestConfig", "provisioningrequestconfigs"
)
PROVISIONING_REQUEST = Resource(
    "autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests"
)

DRAIN_POOL = Resource("fleetqueue.io/v1alpha1", "DrainPool", "drainpools")
LOG_BUNDLE = Resource("fleetqueue.io/v1alpha1", "LogBundle", "logbundles")
NODE_SUMMARY = Resource("fleetqueue.io/v1alpha1", "NodeSummary", "nodesummaries")

CONFIG_MAP = Resource("v1", "ConfigMap", "configmaps")
EVENT = Resource("v1", "Event", "events")
LIMIT_RANGE = Resource("v1", "LimitRange", "limitranges")
NAMESPACE = Resource("v1", "Namespace", "namespaces")
NODE = Resource("v1", "Node", "nodes")
PERSISTENT_VOLUME_CLAIM = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
POD = Resource("v1", "Pod", "pods")
POD_TEMPLATE = Resource("v1", "PodTemplate", "podtemplates")
SERVICE = Resource("v1", "Service", "services")
SERVICE_ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")
SECRET = Resource("v1", "Secret", "secrets")
CRD = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
LEASE = Resource("coordination.k8s.io/v1", "Lease", "leases")
PRIORITY_CLASS = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
RUNTIME_CLASS = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses")
DEVICE_CLASS = Resource("resource.k8s.io/v1", "DeviceClass", "deviceclasses")
RESOURCE_CLAIM = Resource("resource.k8s.io/v1", "ResourceClaim", "resourceclaims")
RESOURCE_SLICE = Resource("resource.k8s.io/v1", "ResourceSlice", "resourceslices")
RESOURCE_CLAIM_TEMPLATE = Resource(
    "resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates"
)
MUTATING_WEBHOOKS = Resource(
    _ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"
)
VALIDATING_WEBHOOKS = Resource(
    _ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"
)
ADMISSION_POLICY = Resource(_ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
ADMISSION_POLICY_BINDING = Resource(
    _ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"
)
