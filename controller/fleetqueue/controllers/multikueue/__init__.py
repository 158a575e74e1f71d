"""The controllers that act on workers, and the worker's end of the fence."""
