"""The App. Each of its parts has the public calls of one topic."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from jobshape._app.changing import Changing
from jobshape._app.controlling import Controlling
from jobshape._app.enqueueing import Enqueueing
from jobshape._app.reading import Reading
from jobshape._app.registering import Registering
from jobshape._app.replaying import Replaying
from jobshape._app.scheduling import Scheduling
from jobshape._app.working import Working

if TYPE_CHECKING:
    from jobshape._app.aio import AsyncApp


class App(Registering, Enqueueing, Reading, Controlling, Changing, Replaying, Scheduling, Working):
    """Handlers and callbacks, and the way to enqueue, read and control runs."""

    @cached_property
    def aio(self) -> AsyncApp:
        """The methods that use the database, for awaiting."""
        from jobshape._app.aio import AsyncApp

        return AsyncApp(self)
