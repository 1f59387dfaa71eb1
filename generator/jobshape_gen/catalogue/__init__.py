"""The catalogue: Markdown pages about a project's jobs and shared definitions."""

from jobshape_gen.catalogue.pages import emit_catalogue

__all__ = ["emit_catalogue"]
