"""How a request to an API server fails."""

from fleetqueue.api.objects import Json, dig


class KubeError(Exception):
    """A request failed. The text is safe to show: it holds no credentials."""


class Unreachable(KubeError):
    """No answer came. A write may have landed all the same."""


class TimedOut(Unreachable):
    def __init__(self) -> None:
        super().__init__("the API server did not answer in time")


class Disconnected(Unreachable):
    """The other end closed the connection, as it may one that was idle."""


class ApiError(KubeError):
    def __init__(self, code: int, status: Json) -> None:
        super().__init__(status.get("message") or f"HTTP status {code}")
        self.code = code
        self.reason = str(status.get("reason", ""))
        self.details = status.get("details")
        self.continue_token: str | None = dig(status, "metadata", "continue")
