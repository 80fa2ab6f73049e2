"""Classifies files by path. The result only weights a ranking."""

from koda.syntax.grammars import GRAMMARS
from koda.text import compile_lazily
from koda.workspace.test_files import is_test_file

_CODE = {
    *GRAMMARS,
    *"""kt kts swift scala dart lua ex exs erl hs ml clj zig nim jl r pl pm m mm fs vb groovy f90 cu pyx sol gd
    vue svelte astro sh bash zsh ps1 sql tf nix""".split(),  # noqa: SIM905
}
_OTHER = {"md", "markdown", "mdx", "rst", "adoc", "html", "css", "scss", "less", "erb", "jinja", "j2"}
_OTHER |= {"proto", "graphql", "toml", "yaml", "yml", "ini", "cfg", "gradle", "cmake", "mk"}
_OTHER_NAMES = {"Makefile", "Dockerfile", "CMakeLists.txt", "package.json", "pom.xml"}
_SHIPPED_HELPERS = compile_lazily(r"(?<=/)(?<!src/)test/")  # inside a package, test/ is often a part of the product
_AUXILIARY_PATH = compile_lazily(
    r"(^|/)(_?vendor(ed)?|third[_-]?party|externals?|testdata|e2e|examples?|bench(marks)?)/|^(dist|build|docs?)/"
    r"|\.(min\.\w+|d\.[cm]?ts|pyi|pb\.go)$|[.-]lock\.\w+$",
)


def _get_suffix(path: str) -> str:
    return path.rpartition(".")[2].lower()


def is_indexed(path: str) -> bool:
    return (suffix := _get_suffix(path)) in _CODE or suffix in _OTHER or path.rpartition("/")[2] in _OTHER_NAMES


def is_main_code(path: str) -> bool:
    """Return False for tests, documents, settings, examples and vendored code."""
    is_test = is_test_file(_SHIPPED_HELPERS.sub("", path))
    return _get_suffix(path) in _CODE and not is_test and not _AUXILIARY_PATH.search(path)
