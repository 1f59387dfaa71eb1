"""The model package stands alone, so that it can be copied into another project."""

import ast
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import jobshape.model

LIBRARIES = {"jsonschema_rs", "pydantic", "pydantic_core", "typing_extensions"}


def imports_by_module():
    """Map each module to the names that it imports anywhere. Relative names start with a dot."""
    found = {}
    for path in Path(jobshape.model.__file__).parent.glob("*.py"):
        names = found[f".{path.stem}"] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules = [node.module] if node.module else [alias.name for alias in node.names]
                names.update("." * node.level + module for module in modules)
    return found


def test_it_imports_only_itself_pydantic_the_validator_and_the_standard_library():
    imports = imports_by_module()
    outside = {name for names in imports.values() for name in names} - imports.keys()
    assert {name.partition(".")[0] for name in outside} - sys.stdlib_module_names == LIBRARIES


def test_it_has_no_import_cycle_even_for_type_checking():
    order = list(TopologicalSorter(imports_by_module()).static_order())
    assert order.index("._builder") < order.index("._base")
