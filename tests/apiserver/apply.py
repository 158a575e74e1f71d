"""Server-side apply, with `force`. Who owns a field decides whether leaving it out removes it.

A path is a tuple of field names and, for an item of a keyed list, the tuple of its keys' values.
Built-in kinds have no schema here, so all their lists are replaced whole.
"""

UPDATE = "<update>"
"""Stands for every manager that does not apply: a forced apply treats them all alike."""
_ITEM = object()


def applied(live, patch, owners, manager, schema):
    """The merged object, and the paths that each manager owns in it."""
    before, wanted = _fields(live, schema), _fields(patch, schema)
    changed = {path for path, value in wanted.items() if before.get(path) != value}
    others = {name: paths - changed for name, paths in owners.items() if name != manager}
    dropped = owners.get(manager, set()).difference(wanted, *others.values())
    result = _without(_merged(live, patch, schema), dropped, schema)
    remaining = _fields(result, schema).keys() if dropped else before.keys()
    return result, {name: paths & remaining for name, paths in others.items()} | {
        manager: set(wanted)
    }


def updated(old, new, owners, schema):
    """An update takes over what it changes. What it removes has no owner any more."""
    before, after = _fields(old, schema), _fields(new, schema)
    same = {path for path, value in after.items() if before.get(path) == value}
    result = {name: paths & same for name, paths in owners.items()}
    result[UPDATE] = result.get(UPDATE, set()) | (after.keys() - same)
    return result


def _fields(value, schema, path=(), found=None):
    found = {} if found is None else found
    if _is_granular(value, schema):
        for name, inner in value.items():
            _fields(inner, _schema_of(name, schema), (*path, name), found)
    elif _is_keyed(value, schema):
        for key, item in _by_key(value, schema).items():
            found[*path, key] = _ITEM
            _fields(item, schema["items"], (*path, key), found)
    elif value is not None:
        found[path] = value
    return found


def _merged(live, patch, schema):
    if _is_granular(patch, schema) and isinstance(live, dict):
        return live | {
            name: _merged(live.get(name), inner, _schema_of(name, schema))
            for name, inner in patch.items()
        }
    if _is_keyed(patch, schema) and live:
        old = _by_key(live, schema)
        new = {
            key: _merged(old.get(key), item, schema["items"])
            for key, item in _by_key(patch, schema).items()
        }
        return list((old | new).values())
    return patch


def _without(value, dropped, schema, path=()):
    """A map or list that loses its last entry goes too."""
    if not any(gone[: len(path)] == path for gone in dropped):
        return value
    if path in dropped:
        return None
    if _is_keyed(value, schema):
        items = _by_key(value, schema).items()
        kept = [_without(item, dropped, schema["items"], (*path, key)) for key, item in items]
        return [item for item in kept if item is not None] or None
    kept = {
        name: _without(inner, dropped, _schema_of(name, schema), (*path, name))
        for name, inner in value.items()
    }
    return {name: inner for name, inner in kept.items() if inner is not None} or None


def _is_granular(value, schema):
    return isinstance(value, dict) and schema.get("x-kubernetes-map-type") != "atomic"


def _is_keyed(value, schema):
    return isinstance(value, list) and schema.get("x-kubernetes-list-type") == "map"


def _by_key(items, schema):
    return {tuple(map(item.get, schema["x-kubernetes-list-map-keys"])): item for item in items}


def _schema_of(name, schema):
    return schema.get("properties", {}).get(name, {})
