"""Simulated nodes, which run nothing."""

NODE_CONTROLLERS: tuple[str, ...] = ()
