from celery import Task
from celery.schedules import schedule


class RestrictWriterTask(Task):
    def __call__(self, *args, **kwargs):
        raise AssertionError("a handler went through the guard")


class WhenDirty(schedule):
    def is_due(self, last_run_at):
        return False, 60
