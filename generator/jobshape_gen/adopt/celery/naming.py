"""Names the job of each task. Tasks whose functions have one name are told apart by module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from jobshape_gen import names


def job_names(tasks: Iterable[Any], existing: Collection[str]) -> dict[str, str]:
    """Return a job's name for each task's name. None is the name of an `existing` job."""
    choices = {task.name: _choices(task) for task in tasks}
    while True:
        uses = Counter([*existing, *(each[0] for each in choices.values())])
        clashing = [each for each in choices.values() if uses[each[0]] > 1 and len(each) > 1]
        if not clashing:
            break
        for each in clashing:  # All of them move on, so that no task's name depends on the order.
            del each[0]
    chosen, taken = {}, set(existing)
    for task, (name, *_) in choices.items():
        chosen[task] = names.numbered(name, taken.__contains__, "_")
        taken.add(chosen[task])
    return chosen


def _choices(task: Any) -> list[str]:
    """Return the names that a task's job could have, shortest first."""
    kind = type(task)
    parts = [each for each in kind.__module__.split(".") if each != "tasks"]
    qualified = (" ".join([*parts[start:], kind.__name__]) for start in range(len(parts), -1, -1))
    return [names.snake(each) or "task" for each in (*qualified, task.name)]
