"""A form that is built from a schema, and needs no script. `templates/form.html` renders it."""

from jobshape.http._view.form.fields import TooManyFields
from jobshape.http._view.form.form import Form, Submission
from jobshape.openapi import redacted_paths

__all__ = ["Form", "Submission", "TooManyFields", "redacted_paths"]
