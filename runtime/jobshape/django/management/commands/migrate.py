# mypy: disable-error-code="import-untyped, misc"
"""`manage.py migrate`, whose `--plan` and `--check` send no signal that jobshape could answer."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from django.apps import apps
from django.core.management import find_commands, load_command_class


def _hidden_command() -> Any:
    """Return the class of the command that this one hides: a later app's, or else Django's."""
    configs = list(apps.get_app_configs())
    later = configs[configs.index(apps.get_app_config("jobshape")) + 1 :]
    owners = (e.name for e in later if "migrate" in find_commands(str(Path(e.path, "management"))))
    return type(load_command_class(next(owners, "django.core"), "migrate"))


class Command(_hidden_command()):
    def handle(self, *arguments: Any, **options: Any) -> Any:
        output = super().handle(*arguments, **options)
        is_check, config = options.get("check_unapplied"), apps.get_app_config("jobshape")
        if (is_check or options.get("plan")) and config.is_behind(options["database"]):
            self.stdout.write("jobshape's tables are behind, and migrate would update them.")
            if is_check:
                sys.exit(1)
        return output
