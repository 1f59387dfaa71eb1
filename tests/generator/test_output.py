"""`jobshape generate` and `jobshape check`, and the files that they may and may not touch."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support.compilers import REPOSITORY
from support.projects import closed

ONE, TWO = closed({"a": {"type": "string"}}), closed({"b": {"type": "string"}})


def test_unchanged_files_are_left_untouched(project):
    project.generate(mail=ONE, sms=ONE)
    paths = [project.root / name for name in project.files("generated")]
    for path in paths:
        os.utime(path, (0, 0))
    project.generate(mail=TWO)
    touched = {path.parent.name for path in paths if path.stat().st_mtime}
    assert touched == {"mail", "generated"}
    assert project.generate().output == "2 jobs: already up to date.\n"


def test_output_is_the_same_in_every_process(project):
    for name in ("composition", "awkward_names"):
        for path in (REPOSITORY / "tests/generator/cases" / name).rglob("*.json"):
            project.write(
                path.relative_to(REPOSITORY / "tests/generator/cases" / name), path.read_bytes()
            )
    for seed, command in enumerate(["generate", "check", "check"]):
        environment = {**os.environ, "PYTHONHASHSEED": str(seed)}
        subprocess.run(
            [sys.executable, "-m", "jobshape", command],
            cwd=project.root,
            env=environment,
            check=True,
        )


def test_orphans_go_and_files_of_the_user_stay(project):
    project.generate(mail=ONE, sms=ONE, fax=ONE)
    project.storage("fax")  # Leaves bytecode, which would keep the folder importable.
    theirs = {
        "generated/sms/notes.py": b"",
        "generated/sms/models_backup.py": project.read("generated/sms/models.py").encode(),
        "generated/sms_old/models.py": project.read("generated/sms/models.py").encode(),
    }
    for name, content in theirs.items():
        project.write(name, content)
    for job in ("sms", "fax"):
        (project.root / f"schema/{job}.json").unlink()
    project.generate()
    assert {k: v for k, v in project.files("generated").items() if "sms" in k} == theirs
    assert not (project.root / "generated/fax").exists()
    assert project.run("check").exit_code == 0


@pytest.mark.parametrize("obstacle", ["file", "folder", "link", "file for a folder"])
def test_nothing_is_written_if_anything_is_in_the_way(project, obstacle):
    project.generate(mail=ONE)
    project.write("schema/mail.json", TWO)
    project.write("schema/sms.json", ONE)
    name = {"folder": "sms/table.py/keep", "file for a folder": "sms"}.get(obstacle, "sms/table.py")
    path = project.write(f"generated/{name}", "mine")
    if obstacle == "link":
        path.symlink_to(path.rename(project.root / "elsewhere.py"))
    before = project.files()
    result = project.run("generate")
    assert (result.exit_code, project.files()) == (1, before)
    assert result.output.startswith("generated/sms")


@pytest.mark.parametrize("failing", range(0, 24, 3))
def test_a_failure_midway_is_undone(project, monkeypatch, failing):
    project.generate(mail=ONE, fax=ONE)
    (project.root / "schema/fax.json").rename(project.root / "schema/sms.json")
    project.write("schema/mail.json", TWO)
    before, calls, replace = project.files(), iter(range(1000)), Path.replace

    def unreliable(path, target):
        if next(calls) == failing:
            raise OSError(28, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", unreliable)
    result = project.run("generate")
    assert "No space left on device; nothing was changed" in result.output
    assert (result.exit_code, project.files()) == (1, before)
    assert not (project.root / "generated/sms").exists()


@pytest.mark.parametrize(
    "theirs", ["generated/mail.py", "generated/jobs/__init__.py", "generated.py"]
)
def test_no_module_of_the_user_is_shadowed(project, theirs):
    project.write("schema/mail.json", ONE)
    project.write(theirs, "")
    assert f"Python would confuse this with {theirs}" in project.run("generate").output
    assert set(project.files()) == {"schema/mail.json", theirs}


def test_a_link_to_the_output_folder_is_the_same_folder(project):
    project.generate(mail=ONE)
    (project.root / "web").symlink_to("generated")
    project.write("pyproject.toml", '[tool.jobshape]\ntypescript_out = "web"')
    assert project.generate().output == "1 job: already up to date.\n"


def test_a_bad_or_missing_schema_leaves_the_output_alone(project):
    project.generate(mail=ONE)
    before = project.files("generated")
    project.write("schema/mail.json", TWO)
    project.write("schema/sms.json", "{")
    assert project.run("generate").exit_code == 1
    (project.root / "schema").rename(project.root / "elsewhere")
    project.write("pyproject.toml", "")
    assert "there is no .json or .yaml schema here" in project.run("generate").output
    assert project.files("generated") == before


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (lambda p: p.write("schema/mail.json", TWO), "\n+    b: str | None = None\n"),
        (
            lambda p: p.write("generated/jobs.py", p.read("generated/jobs.py") + "x = 1"),
            "\n-x = 1\n",
        ),
        (
            lambda p: (p.root / "schema/sms.json").unlink(),
            "--- generated/sms/models.py\n+++ /dev/null",
        ),
        (lambda p: (p.root / "generated/sms/types.ts").unlink(), "+++ generated/sms/types.ts"),
    ],
    ids=["stale", "edited", "orphaned", "missing"],
)
def test_check_shows_a_diff_and_writes_nothing(project, change, shown):
    project.generate(mail=ONE, sms=ONE)
    change(project)
    before = project.files()
    result = project.run("check")
    assert (result.exit_code, project.files()) == (1, before)
    assert shown in result.output
    project.generate()
    assert project.run("check").exit_code == 0


def check_stale_output(project, stream):
    """Run `check` on a breaking change, with both its streams going to this one."""
    project.release(ONE)
    project.write("schema/job.json", TWO | {"required": ["b"]})
    command = [sys.executable, "-m", "jobshape", "check"]
    return subprocess.Popen(command, cwd=project.root, stdout=stream, stderr=stream, text=True)


def test_check_gives_its_reasons_before_the_diff_and_the_remedy_after_it_too(project):
    with (project.root / "log").open("w") as log:
        assert check_stale_output(project, log).wait() == 1
    lines = project.read("log").splitlines()
    assert "job needs a new version" in lines[0]
    assert lines[1].endswith("files out of date; run `jobshape generate`.")
    assert lines[-1] == lines[1]
    assert {"--- generated/job/models.py", "--- generated/openapi.json"} < {*lines}


def test_check_fits_on_one_screen_of_a_terminal(project):
    ours, theirs = os.openpty()
    lines = []
    with check_stale_output(project, theirs), os.fdopen(ours) as screen, suppress(OSError):
        os.close(theirs)
        for line in screen:  # On Linux, reading past the end raises OSError.
            lines += line.splitlines()
    assert len(lines) < 24
    assert "job needs a new version" in lines[0]
    assert lines[2] == "--- generated/job/models.py"
    assert "`jobshape check | less`" in lines[-2]


def test_check_passes_on_a_checkout_with_crlf(project):
    project.generate(mail=ONE)
    for name, content in project.files().items():
        project.write(name, content.replace(b"\n", b"\r\n"))
    assert project.run("check").exit_code == 0


def test_settings_move_the_output_into_a_package_of_the_user(project):
    project.write(
        "pyproject.toml",
        '[tool.jobshape]\nschema = "specs"\nout = "src/acme/jobs"\ntypescript_out = "web"',
    )
    project.write("specs/mail.json", ONE)
    project.write("src/acme/jobs/__init__.py", "MINE = 1")
    command = [sys.executable, "-m", "jobshape", "generate"]
    subprocess.run(command, cwd=project.root / "src/acme", check=True)
    code = "from acme.jobs import MINE; from acme.jobs.jobs import mail; print(mail.model(a='x'))"
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=project.root / "src")
        == b"a='x'\n"
    )
    assert [name for name in project.files() if name.endswith(".ts")] == [
        "web/client.ts",
        "web/mail/types.ts",
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            'typscript_out = "web"',
            '"typscript_out" is not a setting; did you mean "typescript_out"?',
        ),
        ('out = "src\\new"', "out has a control character"),
        ("out = 1", "out should be a string"),
        ('out = "."', "out needs a folder of its own"),
        ("max_input_bytes = 0", "max_input_bytes should be a positive integer"),
        ("out = generated\n", "Invalid value"),
    ],
)
def test_a_bad_setting_is_located(project, line, message):
    project.write("pyproject.toml", f"[tool.jobshape]\n\n{line}")
    result = project.run("generate")
    assert (result.exit_code, result.output[:17]) == (1, "pyproject.toml:3:")
    assert message in result.output
