import pytest

from fleetqueue.kube import informer


@pytest.fixture
def patient_watches(monkeypatch):
    """For long waits that are not about watches, and would be spent on renewing them."""
    monkeypatch.setattr(informer, "WATCH_SECONDS", informer.PATIENT_WATCH_SECONDS)
