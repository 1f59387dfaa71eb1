"""`--set` and `--where` on a decimal."""

from support.projects import closed
from support.x_types import DECIMAL


def test_the_command_line_keeps_every_digit(project, url, monkeypatch):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    project.release(closed({"amount": DECIMAL}))
    long = "12345678901234567890.1"
    for amount in (f"{long}2", f"{long}3"):
        assert project.run("enqueue", "job", "--set", f"amount={amount}").exit_code == 0
    listed = project.run("runs", "--job", "job", "--where", f"amount={long}20")
    assert listed.output.count("1 pending") == 1
