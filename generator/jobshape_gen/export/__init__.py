"""Writes a package of the jobs' models and types, for services that do not install jobshape."""
