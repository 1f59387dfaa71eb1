"""There are no models, but Django signals its migrations only to an app that has this module."""
