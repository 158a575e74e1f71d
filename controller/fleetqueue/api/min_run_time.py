"""The annotation that keeps a job from being preempted before it has run for some time."""

from fleetqueue.api.names import MIN_RUN_TIME_ANNOTATION
from fleetqueue.api.objects import Json, annotations_of
from fleetqueue.api.times import parse_duration

MAX_DAYS = 365


def fault(obj: Json) -> str | None:
    if (text := annotations_of(obj).get(MIN_RUN_TIME_ANNOTATION)) is None:
        return None
    field = f"metadata.annotations[{MIN_RUN_TIME_ANNOTATION}]"
    try:
        is_too_long = parse_duration(text) > MAX_DAYS * 86400
    except ValueError:
        return f"{field}: must be a duration; write it like 90s, 15m, 1h30m or 2d"
    return f"{field}: must be at most {MAX_DAYS}d" if is_too_long else None


def seconds(obj: Json) -> float:
    """0 if it has none, or a faulty one."""
    text = annotations_of(obj).get(MIN_RUN_TIME_ANNOTATION)
    return 0 if text is None or fault(obj) else parse_duration(text)


def annotation(seconds: float) -> dict[str, str]:
    text = f"{seconds:.3f}".rstrip("0").rstrip(".")
    return {MIN_RUN_TIME_ANNOTATION: f"{text}s"} if seconds else {}
