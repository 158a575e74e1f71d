"""The kinds, as pydantic models. `crds/` is generated from them; docstrings become descriptions."""
