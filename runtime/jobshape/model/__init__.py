"""What generated models import. The schema validates an input, and the annotations type it.

This package imports nothing else of jobshape, and uses only relative imports, so that it still
works when it is copied elsewhere.
"""

from ._base import Model
from ._limits import Concurrency, Rate
from ._properties import Nullable, WriteOnly
from ._result import Result
from ._schema import Schema

__all__ = ["Concurrency", "Model", "Nullable", "Rate", "Result", "Schema", "WriteOnly"]
