"""Printing and options that the generator's commands share with the runtime's."""

from jobshape.codegen import Against, count, fail, reporting, say

__all__ = ["Against", "count", "fail", "reporting", "say"]
