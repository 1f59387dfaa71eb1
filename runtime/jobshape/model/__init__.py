"""The base of generated models: the schema judges an input, and the annotations shape it."""

from ._base import Model
from ._members import Nullable, WriteOnly
from ._schema import Schema

__all__ = ["Model", "Nullable", "Schema", "WriteOnly"]
