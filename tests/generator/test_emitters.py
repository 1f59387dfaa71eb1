"""A team's own emitters: what they are given, and how their files are written and removed."""

import json
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from jobshape_gen.cli.services import is_output_stale
from support.pages import DOCS, blocks
from support.projects import closed

ONE = closed({"a": {"type": "string"}}, "a")
PER_JOB = 'return {f"go/deep/er/{job.name}.go": job.name for job in project.jobs}'


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("codegen", None)


def emit(project, *bodies, settings=""):
    """Give the project an emitter for each function body, and a job."""
    sys.modules.pop("codegen", None)
    functions = [
        f"def e{n}(project):\n{textwrap.indent(b, '    ')}\n" for n, b in enumerate(bodies)
    ]
    names = json.dumps([f"codegen:e{n}" for n in range(len(bodies))])
    project.write("codegen.py", "".join(functions))
    project.write("pyproject.toml", f"[tool.jobshape]\nemitters = {names}\n{settings}")
    project.write("schema/one.json", ONE)


def refusal(project):
    before = project.files()
    result = project.run("generate")
    assert (result.exit_code, project.files()) == (1, before)
    return result.output


@pytest.mark.parametrize("name", ["a.go", "a.json", "Makefile", ".hidden", "a/b/c/d/e.py"])
@pytest.mark.parametrize("text", ["", "#!/bin/sh\r\né\r"])
def test_any_file_is_written_exactly_checked_and_removed(project, name, text):
    emit(project)
    project.generate()
    project.run("accept")
    without, folders = project.files("generated"), set(project.root.rglob("*"))

    emit(project, f"return {{{name!r}: {text!r}}}")
    assert project.run("check").exit_code == 1
    assert "1 file written." in project.generate().output
    assert project.files("generated")[f"generated/{name}"] == text.encode()
    assert project.run("check").exit_code == 0

    project.write(f"generated/{name}", "edited")
    assert project.run("check").exit_code == 1
    project.generate()
    assert project.run("check").exit_code == 0

    emit(project)
    assert project.run("check").exit_code == 1
    assert "0 files written, 1 removed." in project.generate().output
    assert (project.files("generated"), set(project.root.rglob("*"))) == (without, folders)


def test_files_written_by_hand_are_neither_removed_nor_replaced(project):
    emit(project, PER_JOB)
    project.generate(two=ONE)
    folder = project.root / "generated/go/deep/er"
    shutil.copy(folder / "two.go", folder / "three.go")
    (project.root / "schema/two.json").unlink()
    project.generate()
    assert sorted(each.name for each in folder.iterdir()) == ["one.go", "three.go"]

    project.write("schema/three.json", ONE)
    assert "three.go:1:1: jobshape did not write this" in refusal(project)


def test_a_users_own_init_file_is_never_marked_as_generated(project):
    emit(project, 'return {"__init__.py": ""}', settings="outputs = []")
    project.write("generated/__init__.py", "MINE = 1\n")
    assert "__init__.py:1:1: jobshape did not write this" in refusal(project)


def test_a_folder_may_take_the_name_of_a_file(project):
    emit(project, 'return {"go": "file"}')
    project.generate()
    emit(project, 'return {"go/a": "folder"}')
    project.generate()
    assert project.read("generated/go/a") == "folder"


def test_a_file_may_take_the_name_of_a_folder_that_holds_only_generated_files(project):
    emit(project, 'return {"go/a.py": "a", "go/deep/b": "b"}')
    project.generate()
    project.write("generated/go/__pycache__/a.cpython-311.pyc", b"")
    mine = project.write("generated/go/deep/mine", "mine")
    emit(project, 'return {"go": "file"}')
    assert refusal(project).startswith("generated/go:1:1: jobshape did not write this")
    mine.unlink()
    project.generate()
    assert project.read("generated/go") == "file"
    assert [name for name in project.files("generated") if "go" in name] == [
        "generated/.jobshape/go.marker",
        "generated/go",
    ]


def test_a_folder_comes_back_if_the_file_that_replaces_it_cannot_be_kept(project, monkeypatch):
    emit(project, 'return {"go/deep/a": "a"}')
    project.generate()
    emit(project, 'return {"go": "file", "last": "z"}')
    replace = Path.replace

    def failing(path, target):
        if target.name == "last":
            raise PermissionError(13, "Permission denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", failing)
    assert "nothing was changed" in refusal(project)


def test_a_module_and_a_package_may_take_each_others_name(project):
    for name in ("go.py", "go/__init__.py", "go.py"):
        emit(project, f'return {{"{name}": "A = 1"}}')
        project.generate()
        assert project.read(f"generated/{name}") == "A = 1"


def test_a_link_in_place_of_a_generated_folder_is_not_followed(project):
    emit(project, 'return {"go/a.go": "a"}')
    project.generate()
    (project.root / "generated/go").rename(project.root / "kept")
    (project.root / "generated/go").symlink_to(project.root / "kept")
    assert "which is outside generated" in refusal(project)
    emit(project)
    project.generate()
    assert project.read("kept/a.go") == "a"


def test_an_emitter_may_write_to_the_typescript_folder(project):
    emit(project, 'return {"../web/zod.ts": "z"}', settings='typescript_out = "web"')
    project.generate()
    assert project.read("web/zod.ts") == "z"
    emit(project, 'return {"../web/client.ts": "z"}', settings='typescript_out = "web"')
    assert 'the output "typescript"' in refusal(project)
    emit(project, settings='typescript_out = "web"')
    project.generate()
    assert not (project.root / "web/zod.ts").exists()


def test_an_emitter_may_replace_an_output_that_is_off(project):
    project.generate(one=ONE)
    emit(project, 'return {"openapi.json": "{}"}', settings='outputs = ["python"]')
    project.generate()
    assert project.read("generated/openapi.json") == "{}"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('return {"../a.go": ""}', 'returned "../a.go", which is outside generated; return paths'),
        ('return {str(project.settings.root / "a.go"): ""}', "which is outside generated"),
        ('return {"go/": ""}', "which is not a file's path"),
        ('return {"": ""}', "which is not a file's path"),
        (r'return {"go\\a.go": ""}', "which is not a file's path"),
        ('return {".jobshape/a": ""}', "but .jobshape is jobshape's own"),
        ('return {"jobs.py": ""}', 'clashes with a file or folder of the output "python"'),
        ('return {"one": ""}', "clashes with a file or folder of the output"),
        ('return {"x/../first.go": ""}', 'or folder of the emitter "codegen:e0"'),
        ('return {"First.go": ""}', 'or folder of the emitter "codegen:e0"'),
        ('return {"first.go/a": ""}', 'or folder of the emitter "codegen:e0"'),
        ('return {"a": b""}', 'returned a bytes for "a"; use a str'),
        (r'return {"a": "\ud800"}', "that is not Unicode"),
        ('return {1: ""}', "returned a int as a path"),
        ("pass", "returned a NoneType; return {path: text}"),
        ("import json\njson.loads('')", "raised JSONDecodeError at codegen.py:5: Expecting"),
        ("raise SystemExit(0)", "raised SystemExit at codegen.py:4"),
        ("project.jobs[0].name = 'x'", "raised FrozenInstanceError"),
    ],
)
def test_a_failing_emitter_is_named_and_nothing_is_written(project, body, message):
    emit(project, 'return {"first.go": ""}', body)
    output = refusal(project)
    assert output.startswith('pyproject.toml:2:27: the emitter "codegen:e1" ')
    assert message in output
    assert message in project.run("check").output


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("codegen", "should be MODULE:FUNCTION"),
        ("absent:go", "cannot be imported: ModuleNotFoundError"),
        ("codegen:absent", "cannot be imported: AttributeError"),
        ("codegen:__name__", "is a str; name a function"),
    ],
)
def test_an_emitter_that_cannot_be_found_is_an_error_in_the_settings(project, name, message):
    emit(project)
    project.write("pyproject.toml", f'[tool.jobshape]\nemitters = ["{name}"]')
    assert refusal(project).startswith(f'pyproject.toml:2:13: the emitter "{name}" {message}')


def test_an_emitter_gets_what_the_built_in_ones_get_whatever_another_did(project):
    spoiling = "project.shared.types.clear()\nproject.jobs[0].input.document.clear()\nreturn {}"
    body = """
        from jobshape_gen.emit.outputs import python
        assert project.jobs[0].input.types["Money"] is project.shared.types["Money"]
        return {"again.txt": python(project)["one/schema.py"]}
    """
    emit(project, spoiling, textwrap.dedent(body))
    project.write("schema/shared/money.json", ONE)
    project.generate(one=closed({"a": {"$ref": "shared/money.json"}}, "a"))
    assert project.read("generated/again.txt") == project.read("generated/one/schema.py")


def test_only_commands_that_need_an_emitters_files_run_it(project, monkeypatch):
    emit(project, "raise ValueError")
    project.run("accept")
    project.commit("base")
    assert project.run("validate", "one", "-", stdin='{"a": ""}').exit_code == 0
    monkeypatch.chdir(project.root)
    assert is_output_stale([])
    assert "codegen" not in sys.modules

    project.write("pyproject.toml", "[tool.jobshape]")
    project.generate()
    for command in ("check", "diff", "migrate --sql --dialect sqlite"):
        assert project.run(*command.split(), "--against", "base").exit_code == 0
    assert "codegen" not in sys.modules


def test_branches_that_add_different_jobs_change_different_files(project):
    emit(project, PER_JOB, settings="outputs = []")
    project.generate()
    project.commit("base")
    for name in ("pa", "pb"):
        project.git("checkout", "base")
        project.generate(**{name: ONE})
        project.commit(name)
    project.git("merge", "--no-edit", "pa")
    assert "already up to date" in project.generate().output


def test_the_manuals_emitter_runs(project):
    [code], [settings] = (blocks(DOCS / "outputs.md", each) for each in ("python", "toml"))
    project.write("codegen.py", code)
    project.write("pyproject.toml", settings)
    project.generate(one=ONE)
    assert project.read("generated/topics/one.txt") == "one.v1\n"
