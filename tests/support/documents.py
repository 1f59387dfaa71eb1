"""Compares the generated OpenAPI document with the one that a server builds."""

import json

from jobshape_gen.emit.go_names import GO_KEYWORDS


def as_served(generated):
    """Parse openapi.json without its names for Go, which only the generator adds."""
    return json.loads(
        generated, object_hook=lambda each: {k: v for k, v in each.items() if k not in GO_KEYWORDS}
    )
