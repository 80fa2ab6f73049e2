"""The names of files and variables that usually hold secrets."""

import re
from enum import IntEnum
from functools import lru_cache

from koda.text import compile_lazily

_FILE = compile_lazily(
    r"""(
        \.env([._-][^/]*)? | \.envrc | \.flaskenv | \.dev\.vars(\.[^/]*)?
      | [^/]+\.(env|pem|key|ppk|p8|p12|pfx|jks|keystore|kdbx)
      | [^/]+\.(tfvars|tfstate)(\.[^/]*)?
      | id_(rsa|dsa|ecdsa|ed25519)([_-][^/.]*)?
      | [._]netrc | \.(npmrc|pypirc|pgpass|my\.cnf|htpasswd|git-credentials|vault-token|s3cfg|boto) | kubeconfig
      | \.[a-z_]+_history
      | \.?(credentials|secrets?)(\.(json|ya?ml|toml|ini))?
      | [^/]*(service[_-]?account|client[_-]secret|adminsdk|[_.-]credentials)[^/]*\.json
    )(\.(bak|backup|old|orig)|~)?""",
    re.IGNORECASE | re.VERBOSE,
)
_CODE = (".py", ".js", ".ts", ".tsx", ".jsx", ".go", ".rs", ".java", ".c", ".h", ".cpp", ".rb", ".php", ".md")
_DIRECTORY = compile_lazily(r"(^|/)(\.(ssh|aws|gnupg|kube|docker)/|koda/config\.toml$)", re.IGNORECASE)
_SAMPLE = compile_lazily(r"[._-](example|sample|template|dist)(\.env)?$", re.IGNORECASE)
_WORD = compile_lazily(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD_WORDS = ("password", "passwd", "passphrase")  # also as a suffix, as in PGPASSWORD
_SECRET_WORD = compile_lazily(
    r"\w*(password|passwd|passphrase|token|secrets?|apikey|secretkey)|keys?|pass|pwd?|pat|auth|dsn|cookie|salt"
    r"|credentials?|mnemonic"
)
# Alone, `key`, `token` and `pass` are everyday names in source code.
_CREDENTIAL = compile_lazily(
    r"(\w*(password|passwd|passphrase|apikey|secretkey)|secret"
    r"|(api|secret|access|private|signing|encryption|master|license|auth|app|account|admin) key"
    r"|(api|access|auth|refresh|bearer|bot|secret|session|admin|private) token"
    r"|(db|database|mysql|redis|smtp|mail|email|ftp|admin|root|user) (pass|pwd?))$"
)
_QUALIFIERS = {"base", "value", "b", "old", "new", "prod", "production", "staging", "dev", "live", "local", "primary"}
_ABOUT_A_SECRET = compile_lazily(r"file|path|dir|name|type|user|username|ur[il]|host|domain|provider|backend|sock|id")


class NameKind(IntEnum):
    """How strongly a name indicates that its value is a secret."""

    ORDINARY = 0
    RELATED = 1  # TOKEN_LIMIT: a secret word, but not the last one
    AMBIGUOUS = 2  # STRIPE_KEY, but also CACHE_KEY
    CREDENTIAL = 3  # API_KEY
    PASSWORD = 4  # even a number or a plain word is a secret


def is_secret(path: str) -> bool:
    name = path.rpartition("/")[2]
    if name.endswith(_CODE) and not (path.startswith(".") or "/." in path):  # spares most files the patterns
        return False
    return bool(_DIRECTORY.search(path) or (_FILE.fullmatch(name) and not _SAMPLE.search(name)))


def split_name(name: str) -> list[str]:
    """Return the lowercase words of `name`, in any naming convention."""
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def classify_name(name: str) -> NameKind:
    """Classify `name`, which is an environment variable, a settings key or an identifier."""
    words = split_name(name)
    if not any(map(_SECRET_WORD.fullmatch, words)) or name in ("PWD", "OLDPWD") or name.startswith("GIT_CONFIG_"):
        return NameKind.ORDINARY
    if _ABOUT_A_SECRET.fullmatch(words[-1]) or {"public", "publishable"}.intersection(words[-2:]):
        return NameKind.ORDINARY
    while words[-1] in _QUALIFIERS:
        words.pop()
    if _CREDENTIAL.search(" ".join(words)):
        is_password = words[-1].endswith((*_PASSWORD_WORDS, "pass", "pwd", "pw"))
        return NameKind.PASSWORD if is_password else NameKind.CREDENTIAL
    return NameKind.AMBIGUOUS if _SECRET_WORD.fullmatch(words[-1]) else NameKind.RELATED
