"""The logger that the whole runtime writes to."""

import logging

log = logging.getLogger("jobshape")
