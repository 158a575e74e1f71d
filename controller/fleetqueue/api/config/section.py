"""What all parts of the configuration file have in common."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    ConfigDict,
    WithJsonSchema,
    model_validator,
)
from pydantic.fields import FieldInfo

from fleetqueue.api.models.common import Model
from fleetqueue.api.times import parse_duration

_UNSUPPORTED = object()

Unsupported = Annotated[Any, _UNSUPPORTED]
"""A key of Kueue's that is accepted, has no effect, and is named in the start-up log."""
Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"const": 0}]}),
]


class Section(Model):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        allowed = {field.alias for field in cls.model_fields.values()}
        return {key: v for key, v in data.items() if v is not None or key not in allowed}

    @staticmethod
    def is_unsupported(field: FieldInfo) -> bool:
        return _UNSUPPORTED in field.metadata

    def unsupported(self) -> Iterator[str]:
        """The keys that are set and have no effect."""
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if isinstance(value, Section):
                yield from (f"{field.alias}.{key}" for key in value.unsupported())
            elif value is not None and self.is_unsupported(field):
                yield str(field.alias)
