"""What a preemption throws away: each victim's GPUs, times how long it has run."""

from collections.abc import Iterable

from fleetqueue.api.quantity import ratio
from fleetqueue.nodes.model import accelerators
from fleetqueue.workload.info import QuotaReservation, WorkloadInfo

# What stopping and starting a job is taken to cost. Smaller differences leave Kueue's order alone.
RESTART_GPU_SECONDS = 300
_MOST = 10**9


def gpu_seconds(held: QuotaReservation, now: float) -> float:
    return _gpus(held) * _seconds(held, now)


def size(held: QuotaReservation) -> float:
    """Its GPUs if it has any, else thousands of cores, which keeps those the lesser loss."""
    cpu = sum(units for (_, resource), units in held.usage.items() if resource == "cpu")
    return _gpus(held) or min(ratio(max(cpu, 1), 10**6), _MOST)


def work(victim: WorkloadInfo, now: float) -> float:
    held = victim.reservation
    return size(held) * _seconds(held, now) if held else 0


def in_restarts(victims: Iterable[WorkloadInfo], now: float) -> int:
    """The whole loss, with one restart for each victim."""
    lost = [work(victim, now) for victim in victims]
    return len(lost) + int(sum(lost) // RESTART_GPU_SECONDS)


def _gpus(held: QuotaReservation) -> int:
    counted = accelerators(resource for (_, resource), units in held.usage.items() if units)
    return min(sum(n for (_, resource), n in held.usage.items() if resource in counted), _MOST)


def _seconds(held: QuotaReservation, now: float) -> float:
    return max(now - held.admitted_at, 0) if held.admitted else 0
