"""Implements `jobshape init`, which adds missing files and settings and keeps existing ones."""

from __future__ import annotations

import json
import re
import tomllib
from codecs import BOM_UTF8
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path, PurePosixPath

from jobshape_gen.adopt.editors import EDITOR_SETTINGS, METASCHEMA, address_from, with_associations
from jobshape_gen.diagnostics import DiagnosticError
from jobshape_gen.load.editor_schema import SHIPPED
from jobshape_gen.load.job_files import job_files, new_job_file
from jobshape_gen.packages import generated_temporarily
from jobshape_gen.project import load_project
from jobshape_gen.settings import Settings, display_path, read_pyproject, read_settings, read_text
from jobshape_gen.stamp import is_stamped
from jobshape_gen.vocabulary.snapshot import SHARED_SNAPSHOT, Vocabularies, has_shared_types

_TEST = Path("tests", "test_job_vocabulary.py")
_GENERATED = "linguist-generated gitlab-generated"
# Only generated files are likely to have these names.
_DISTINCT_NAMES = (
    "jobs.py",
    "openapi.json",
    "**/postgresql.sql",
    "**/sqlite.sql",
    "*/all_versions.*",
)
_RECIPES = {
    "generate": ["jobshape generate"],
    "check": ["jobshape check"],
    "accept": [
        "jobshape accept --generate $(if $(filter-out 0,$(BUMP)),--bump)",
        f"pytest -q {_TEST.as_posix()}::test_vocabulary --snapshot-update",
    ],
}


def scaffold(root: Path) -> Iterator[str]:
    """Set up the project at `root`, and yield a line that reports each step."""
    settings = read_settings(root)
    yield from _settings(settings)
    settings = read_settings(root)
    yield _git_attributes(settings)
    yield _git_ignore(root)
    if not job_files(settings):
        path = new_job_file(settings, "send_email")
        example = _template("send_email.schema.json")
        yield _create(path, example.replace(METASCHEMA, address_from(path.parent, settings)))
    yield _metaschema(settings)
    yield _editor_settings(settings)
    yield from _makefile(root)
    is_new = not (root / _TEST).exists()
    yield _create(root / _TEST, _template(f"{_TEST.name}.txt"))
    if is_new:
        yield from _snapshots(settings)


def _template(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


def _create(path: Path, text: str) -> str:
    """Create a file unless it exists, and return a line that says which happened."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(text.encode())
    except FileExistsError:
        return f"kept {display_path(path)}"
    return f"created {display_path(path)}"


def _append(path: Path, text: str) -> str:
    """Append text to a file in its own encoding and line endings, or create the file."""
    if not path.exists():
        return _create(path, text)
    data = path.read_bytes()
    encoding = json.detect_encoding(data)
    before = data.decode(encoding, errors="replace")
    gap = "" if not before else "\n" if before.endswith("\n") else "\n\n"
    added = (gap + text).replace("\n", "\r\n" if "\r\n" in before else "\n")
    with path.open("ab") as file:
        file.write(added.encode(encoding).removeprefix("".encode(encoding)))
    return f"added to {display_path(path)}"


def _settings(settings: Settings) -> Iterator[str]:
    path = settings.root / "pyproject.toml"
    if "jobshape" in read_pyproject(settings.root).get("tool", {}):
        yield f"kept the settings in {display_path(path)}"
        return
    table = f'[tool.jobshape]\nschema = "{settings.schema}"\nout = "{_out(settings)}"\n'
    try:
        tomllib.loads(f"{read_text(path) if path.exists() else ''}\n{table}")
    except tomllib.TOMLDecodeError:
        yield f"kept {display_path(path)}: its tool table is inline, so the default settings apply"
    else:
        yield _append(path, table)


def _out(settings: Settings) -> PurePosixPath:
    """Choose the output folder. In a `src/` layout, only what is under `src/` gets installed."""
    source = settings.root / "src"
    if (settings.root / settings.out / "jobs.py").exists():
        return settings.out
    packages = {
        each.name
        for each in source.glob("*/")
        if each.name.isidentifier() and each.name != settings.out.name and any(each.rglob("*.py"))
    }
    pyproject = read_pyproject(settings.root)
    project = pyproject.get("project") or pyproject.get("tool", {}).get("poetry", {})
    own = packages & {re.sub(r"[-.]+", "_", str(project.get("name", ""))).lower()} or packages
    if len(own) == 1:
        return PurePosixPath("src", *own, settings.out)
    return "src" / settings.out if packages or any(source.glob("*.py")) else settings.out


def _metaschema(settings: Settings) -> str:
    """Copy the metaschema into the project, replacing the copy from an earlier release."""
    path, text = settings.schema_folder / METASCHEMA, SHIPPED.read_text(encoding="utf-8")
    if path.exists() and path.read_text(encoding="utf-8", errors="replace") != text:
        path.write_bytes(text.encode())
        return f"updated {display_path(path)}"
    return _create(path, text)


def _editor_settings(settings: Settings) -> str:
    """Give the metaschema to the schema files that name no `$schema` of their own."""
    path = settings.root / EDITOR_SETTINGS
    data = path.read_bytes() if path.exists() else b""
    before = data.decode("utf-8-sig", errors="surrogateescape")
    if (after := with_associations(before, settings)) is None:
        return (
            f"kept {display_path(path)}: it is not valid; correct it and run `jobshape init` again"
        )
    if not path.exists() or after == before:
        return _create(path, after)
    mark = BOM_UTF8 if data.startswith(BOM_UTF8) else b""
    path.write_bytes(mark + after.encode(errors="surrogateescape"))
    return f"added to {display_path(path)}"


def _git_attributes(settings: Settings) -> str:
    """Mark the generated files, so that GitHub and GitLab collapse them in reviews."""
    out = settings.root / settings.out
    # Hand-written files that share a folder with generated ones must stay visible.
    is_shared = any(
        not is_stamped(each, PurePosixPath(each.relative_to(out).as_posix()))
        for each in out.rglob("*.py")
        if each.name != "__init__.py"
    )
    marked = [(settings.out, name) for name in (_DISTINCT_NAMES if is_shared else ["**"])]
    if is_shared or settings.typescript_folder != settings.out:
        marked += [(settings.typescript_folder, name) for name in ("client.ts", "*/types.ts")]
    path = settings.root / ".gitattributes"
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
    decided = {line.split()[0].lstrip("/") for line in text.splitlines() if "-generated" in line}
    patterns = [_git_pattern(folder, name) for folder, name in marked if ".." not in folder.parts]
    lines = [f"/{each} {_GENERATED}\n" for each in patterns if each not in decided]
    return _append(path, "".join(lines)) if lines else f"kept {display_path(path)}"


def _git_pattern(folder: PurePosixPath, files: str) -> str:
    parts = (
        re.sub(r"[*?\[]", r"\\\g<0>", part).replace(" ", "[[:space:]]") for part in folder.parts
    )
    return "/".join([*parts, files])


def _git_ignore(root: Path) -> str:
    """Keep the default database out of git, since it holds every input, secrets included."""
    path = root / ".gitignore"
    pattern = "jobshape.db*"  # The newest inputs are in jobshape.db-wal.
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
    if pattern in text.splitlines():
        return f"kept {display_path(path)}"
    return _append(path, f"{pattern}\n")


def _makefile(root: Path) -> Iterator[str]:
    """Add the make targets, naming one `jobshape-NAME` if its name may already be taken."""
    present = {path.name for path in root.iterdir()}
    path = root / next((n for n in ("GNUmakefile", "makefile") if n in present), "Makefile")
    text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    if _TEST.as_posix() in text and "jobshape accept" in text:
        yield f"kept the targets in {display_path(path)}"
        return
    rules = re.findall(r"^([^\s:#=][^:#=\n]*):(?!=)", text, re.MULTILINE)
    taken = {name for rule in rules for name in rule.split()}
    # An included file or a variable may define any name.
    unsure = re.search(r"^-?s?include\s", text, re.MULTILINE) or "$" in "".join(taken)
    prefixes = re.findall(r"^\.RECIPEPREFIX\s*:*=[ \t]*(\S?)", text, re.MULTILINE)
    tab = (prefixes and prefixes[-1]) or "\t"
    recipes = {f"jobshape-{n}" if unsure or n in taken else n: r for n, r in _RECIPES.items()}
    blocks = [
        name + ":" + "".join(f"\n{tab}{line}" for line in recipe)
        for name, recipe in recipes.items()
    ]
    added = _append(path, "\n\n".join([f".PHONY: {' '.join(recipes)}", *blocks]) + "\n")
    yield f"{added} ({', '.join(recipes)})"


def _snapshots(settings: Settings) -> Iterator[str]:
    """Write the first vocabulary snapshot of each job, and of the shared types."""
    try:
        project = load_project(settings)
    except DiagnosticError:
        yield "no snapshots yet: correct what `jobshape generate` reports, then `make accept`"
        return
    folder = settings.root / _TEST.parent / "__snapshots__" / _TEST.stem
    with generated_temporarily(project) as temporary:
        vocabularies = Vocabularies(temporary)
        for job in project.jobs:
            # The file name must match how pytest and syrupy escape a test's parameter.
            label = job.name.encode("unicode_escape").decode().replace("\\", "")
            yield _create(folder / f"test_vocabulary[{label}].txt", vocabularies.of(job.name))
        if has_shared_types(temporary.root / temporary.out):
            path = folder / f"test_vocabulary[{SHARED_SNAPSHOT}].txt"
            yield _create(path, vocabularies.of_shared())
