"""What generated code and services import at run time.

Every generated model imports this package, so nothing here may load SQLAlchemy eagerly.
"""

from jobshape._errors import UnstorableValue
from jobshape._job import Job

__all__ = ["Job", "UnstorableValue"]
