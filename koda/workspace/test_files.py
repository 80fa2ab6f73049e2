"""Which files are tests, by the conventions of the usual runners."""

from koda.text import compile_lazily

_TEST_FILE = compile_lazily(
    r"(^|/)(tests?|specs?|__tests__)/|(^|/)(test_[^/]*|conftest|tests?)\.\w+$|[._-](test|spec)\.\w+$|[a-z]Tests?\.\w+$"
)
_RUNNABLE_TEST = compile_lazily(
    r"(^|/)(test_[^/]*|[^/]*_tests?|tests?)\.py$|_test\.go$|(^|/)tests/[^/]*\.rs$"
    r"|([._-](test|spec)|(^|/)test(-[^/]*)?)\.[cm]?[jt]sx?$"
    r"|(^|/)(__tests__|test)/(?!(.*/)?_*(fixtures?|helpers?|support|utils?|mocks?|setup)\b).*(?<!\.d)\.[cm]?[jt]sx?$"
    r"|(_spec|_test|(^|/)(test|spec)_(?!helper)[^/]*)\.rb$"
    r"|(\w(Tests?|Spec)|(^|/)test/(.*/)?Test[A-Z]\w*)\.(java|kt|groovy|scala|php|cs|fs)$"
)
_PROSE_FILE = compile_lazily(r"(?i)\.(md|rst|adoc)$|(^|/)(docs?/.*|readme|changes|changelog|notes)\.txt$")


def is_prose(name: str) -> bool:
    """Whether `name` is documentation, which no test reads. Other `.txt` files may be fixtures or manifests."""
    return bool(_PROSE_FILE.search(name))


def is_test_file(name: str) -> bool:
    return bool(_TEST_FILE.search(name))


def is_runnable_test(name: str) -> bool:
    """Whether a runner collects tests from `name`. Unlike `is_test_file`, this excludes fixtures and helpers."""
    return bool(_RUNNABLE_TEST.search(name))
