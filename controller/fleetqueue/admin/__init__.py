"""Adding a worker to a fleet, removing it, and checking it, as an administrator."""


class MembershipError(Exception):
    """Something that the administrator can act on. The text says what."""
