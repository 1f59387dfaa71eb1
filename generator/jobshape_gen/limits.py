"""Words a job's `concurrency` or `rate` in the same way for `diff` and for the snapshots."""

from jobshape.model import Concurrency, Rate


def allowance(limit: Concurrency | Rate) -> str:
    """Return what a limit allows for one key, such as "2 at once" or "10 in 1 s"."""
    if isinstance(limit, Rate):
        return f"{limit.limit} in {limit.seconds} s"
    return f"{limit.limit} at once"
