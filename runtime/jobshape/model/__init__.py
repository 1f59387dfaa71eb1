"""The base of generated models: the schema judges an input, and the annotations shape it."""

from jobshape.model._base import Model
from jobshape.model._members import Nullable, WriteOnly
from jobshape.model._schema import Schema

__all__ = ["Model", "Nullable", "Schema", "WriteOnly"]
