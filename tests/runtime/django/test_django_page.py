"""A newcomer who follows docs/django.md in a new project gets a tested job, and runs it."""

import os
import re
import subprocess
import sysconfig

import pytest
from support.pages import DOCS

# The project that the page assumes.
NEW_PROJECT = """
django-admin startproject mysite .
python manage.py startapp shop
mkdir schema
echo 'INSTALLED_APPS += ["shop"]' >> mysite/settings.py
echo 'class Order(models.Model):
    email = models.EmailField()
    has_receipt = models.BooleanField(default=False)' >> shop/models.py
python manage.py makemigrations shop
"""


@pytest.mark.slow
def test_the_page_leads_from_a_new_project_to_a_delivered_and_tested_job(tmp_path):
    page, printed = (DOCS / "django.md").read_text(encoding="utf-8"), ""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    steps = re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    for language, text in [("sh", NEW_PROJECT), *steps, ("sh", "python manage.py test")]:
        if language != "sh":
            is_addition, name = re.match(r"# (Add to )?(\S+)\n", text).groups()
            with (tmp_path / name).open("a" if is_addition else "w", encoding="utf-8") as file:
                file.write(text)
            continue
        done = subprocess.run(
            ["sh", "-ec", text],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
            check=False,
        )
        printed += done.stdout + done.stderr
        assert done.returncode == 0, printed
    assert "Ran 1 test" in printed and "WARNING" not in printed
    assert len(re.findall(r"send_receipt.*delivered", printed)) == 1, printed
