"""What a project says about itself: its type and its instruction files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from koda.errors import UsageError, format_error
from koda.system.files import SNIFFED_BYTES, read_document, require_text
from koda.text import compile_lazily
from koda.workspace.path_types import list_enclosing_directories
from koda.workspace.secret_names import is_secret

if TYPE_CHECKING:
    from koda.workspace.workspace import Workspace

INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", ".koda.md")
MAX_IMPORT_DEPTH = 5
MAX_REFERENCES = 50
_DOCUMENT_SUFFIXES = (".md", ".mdc", ".mdx", ".txt", ".rst")
_REFERENCE = compile_lazily(r"(?s)```.*?```|~~~.*?~~~|`[^`\n]*`|(?<![^\s(*])@((?:\\ |[^\s`\0]){1,250})")
_PROJECT_TYPES = {
    "Python": ("pyproject.toml", "setup.py", "requirements.txt"),
    "TypeScript": ("tsconfig.json",),
    "Node.js": ("package.json",),
    "Rust": ("Cargo.toml",),
    "Go": ("go.mod",),
    "Java": ("pom.xml", "build.gradle", "build.gradle.kts"),
    "Ruby": ("Gemfile",),
    "PHP": ("composer.json",),
    "C/C++": ("CMakeLists.txt", "meson.build"),
}
_SUFFIXES = {"py": "Python", "js": "JavaScript", "ts": "TypeScript", "c": "C", "cpp": "C++", "csproj": ".NET"}


class Project(NamedTuple):
    type: str
    instructions: tuple[tuple[str, str], ...]  # each file's name and text, the outermost first
    notices: tuple[str, ...]


def find_symlink_problem(path: Path, root: Path) -> str:
    """Return why a repository's file at `path` must not be sent without approval, or an empty string."""
    target = Path(os.path.realpath(path))
    if not target.is_relative_to(root):
        return f"it links to {target} (outside the workspace)"
    inside = target.relative_to(root)
    if target != path and (is_secret(str(inside)) or ".git" in inside.parts):
        return f"it links to {target} (may hold secrets)"
    return ""


def find_file_references(text: str) -> list[str]:
    """Return what follows each @ that begins a word outside code, without the sentence's punctuation."""
    references = (match[1].replace("\\ ", " ").rstrip(".,;:!?)]*") for match in _REFERENCE.finditer(text) if match[1])
    return list(dict.fromkeys(filter(None, references)))[:MAX_REFERENCES]


def read_instructions(directory: Path, workspace: Path) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the name and text of each instruction file in `directory` and of its imports, and why any was skipped."""
    instructions, problems = [], []
    paths = [path for name in INSTRUCTION_FILES if os.path.isfile(path := directory / name)]
    root = list_enclosing_directories(workspace)[-1] if paths else workspace
    pending = [(path, 0) for path in reversed(paths)]
    while pending:
        path, depth = pending.pop()
        name = os.path.relpath(path, workspace)
        if problem := find_symlink_problem(path, root):
            problems.append(f"{name} is not read: {problem}.")
            continue
        try:
            text = read_document(path).strip()
            require_text(name, text[:SNIFFED_BYTES].encode() if depth else b"")
        except (UsageError, OSError) as error:
            if not depth:
                raise
            problems.append(f"{name} is not imported: {format_error(error)}")
            continue
        if text:
            instructions.append((name, text))
        imports = []
        for reference in find_file_references(text):
            target = Path(os.path.normpath(path.parent / os.path.expanduser(reference)))
            is_document = target.suffix.lower() in _DOCUMENT_SUFFIXES
            if target in paths or not (is_document or os.path.isfile(target)):  # such as @types/node, or a user name
                continue
            if problem := _find_import_problem(target, root, depth + 1, len(paths)):
                problems.append(f"@{reference} in {name} is not imported: {problem}.")
            else:
                paths.append(target)
                imports.append((target, depth + 1))
        pending += reversed(imports)
    return instructions, problems


def _find_import_problem(path: Path, root: Path, depth: int, file_count: int) -> str:
    if not path.is_relative_to(root):
        return "it is outside the project"
    if not os.path.isfile(path):
        return "there is no such file"
    if is_secret(str(path.relative_to(root))) or ".git" in path.relative_to(root).parts:
        return "it may hold secrets"
    if depth > MAX_IMPORT_DEPTH or file_count >= MAX_REFERENCES:
        return f"imports are limited to {MAX_IMPORT_DEPTH} levels and {MAX_REFERENCES} files"
    return ""


def read_project(workspace: "Workspace", mask: Callable[[str], str] = str) -> Project:
    """`mask` hides the secrets in a text."""
    directories = list_enclosing_directories(workspace.root)
    instructions, notices = [], []
    for directory in reversed(directories):
        directory_instructions, problems = read_instructions(directory, workspace.root)
        instructions += [(name, mask(text)) for name, text in directory_instructions]
        notices += problems
    return Project(_detect_project_type(directories), tuple(dict(instructions).items()), tuple(notices))


def _detect_project_type(directories: list[Path]) -> str:
    for directory in directories:
        if types := [
            name for name, files in _PROJECT_TYPES.items() if any((directory / file).exists() for file in files)
        ]:
            return ", ".join(types)
    return ", ".join(name for suffix, name in _SUFFIXES.items() if any(directories[0].glob(f"*.{suffix}"))) or "unknown"
