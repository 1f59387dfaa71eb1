"""The OpenAPI document. The generator writes it, and the server takes its routes from it."""

from jobshape.openapi._answers import ANSWERS
from jobshape.openapi._document import document
from jobshape.openapi._interface import Interface, component_name

__all__ = ["ANSWERS", "Interface", "component_name", "document"]
