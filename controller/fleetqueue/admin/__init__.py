"""What an administrator's commands do: join, leave, doctor, drain, evacuate and takeover."""


class AdminError(Exception):
    """An error that the administrator can act on. The text says how."""
