"""Nodes, the pods on them, and whether further pods fit."""
