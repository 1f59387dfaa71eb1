"""Decides which runs may start now. Other code asks only `Admission`."""
