"""The HTTP API and the queue view. This package needs the `http` extra."""

try:
    from jobshape.http._access import Authorize, ReadOnly, require_token
    from jobshape.http._mounting import mount
    from jobshape.http._standalone import standalone
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"HTTP needs {error.name}: install jobshape[http]", name=error.name
    ) from None

__all__ = ["Authorize", "ReadOnly", "mount", "require_token", "standalone"]
