"""A fleet on loopback: real control planes and operators, with simulated or real nodes."""


class SandboxError(Exception):
    """Something that the user can act on. The text says what."""
