"""What an operator reports at /metrics."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def metric(provider, cluster, name, /, **labels):
    """The sum of the samples that have these labels."""
    with urllib.request.urlopen(f"{provider.operator_url(cluster)}/metrics", timeout=30) as page:
        families = text_string_to_metric_families(page.read().decode())
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )
