import base64

from fleetqueue.sandbox import manifests, nodes


def of_kind(objects, kind):
    return [obj for obj in objects if obj["kind"] == kind]


def quotas(objects):
    [queue] = of_kind(objects, "ClusterQueue")
    [flavor] = queue["spec"]["resourceGroups"][0]["flavors"]
    return {quota["name"]: str(quota["nominalQuota"]) for quota in flavor["resources"]}


def test_the_manager_gets_a_connection_and_quota_for_every_worker():
    access = {"a": b"to a", "b": b"to b", "c": b"to c"}
    objects = manifests.for_manager(access)

    secrets = {s["metadata"]["name"]: s["data"]["kubeconfig"] for s in of_kind(objects, "Secret")}
    assert access == {
        cluster["metadata"]["name"]: base64.b64decode(
            secrets[cluster["spec"]["clusterSource"]["kubeConfig"]["location"]]
        )
        for cluster in of_kind(objects, "MultiKueueCluster")
    }
    assert of_kind(objects, "MultiKueueConfig")[0]["spec"]["clusters"] == ["a", "b", "c"]
    assert quotas(objects) == {"cpu": "192", "memory": "1536Gi", "nvidia.com/gpu": "24"}


def test_a_workers_flavor_and_quota_describe_its_node():
    objects, node = manifests.for_worker(), nodes.node("a")
    [flavor] = of_kind(objects, "ResourceFlavor")
    assert flavor["spec"]["nodeLabels"].items() <= node["metadata"]["labels"].items()
    assert quotas(objects).items() <= node["status"]["allocatable"].items()
