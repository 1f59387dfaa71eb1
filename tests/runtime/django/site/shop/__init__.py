"""A small Django project that uses jobshape as docs/django.md describes."""
