"""Decides which runs may start now. Begin with `admission.py`."""
