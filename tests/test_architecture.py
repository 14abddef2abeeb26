"""The code is arranged as docs/architecture.md says."""

import ast
import importlib
import re

from studies import PROJECT_DIRECTORY

SOURCE_DIRECTORY = PROJECT_DIRECTORY / "src" / "ordmark"
PAGE_TEXT = (PROJECT_DIRECTORY / "docs" / "architecture.md").read_text("utf-8")


def list_imports():
    """Return (path, module, names) for each import from ordmark in its own source."""
    imports = []
    for path in SOURCE_DIRECTORY.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ordmark."):
                imports.append((path, node.module, [alias.name for alias in node.names]))
    return imports


def test_packages_import_only_exported_names():
    violations = []
    for path, module, names in list_imports():
        target = SOURCE_DIRECTORY.parent.joinpath(*module.split("."))
        if not target.is_dir():
            is_allowed = target.parent in path.parents or target.parent.name == "tools"  # a tool may be one module
        else:
            is_allowed = target in path.parents or set(names) <= set(importlib.import_module(module).__all__)
        if not is_allowed:
            violations.append(f"{path.relative_to(SOURCE_DIRECTORY)} imports {names} from {module}")
    assert violations == []


def test_page_names_existing_files_and_definitions():
    for path in re.findall(r"`(\w+/[\w/]+\.py)`", PAGE_TEXT):
        assert (SOURCE_DIRECTORY / path).is_file() or (PROJECT_DIRECTORY / path).is_file(), path
    definitions = re.findall(r"`(?:\w+\.)?(\w+)` in `([\w/]+\.py)`", PAGE_TEXT)
    assert len(definitions) > 10
    for name, path in definitions:
        file = SOURCE_DIRECTORY / path if (SOURCE_DIRECTORY / path).is_file() else PROJECT_DIRECTORY / path
        assert re.search(rf"(def |class |^){name}\b", file.read_text("utf-8"), re.MULTILINE), (name, path)
