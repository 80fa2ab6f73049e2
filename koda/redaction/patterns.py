"""Finds secrets in text by their form. Pure functions."""

import base64
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import NamedTuple

from koda.redaction.fixtures import is_test_fixture
from koda.text import compile_lazily

# Those of detect-secrets that know a token by its own form. The others also match hashes, or need a context.
_DETECTORS = {
    "aws": "AWSKeyDetector",
    "discord": "DiscordBotTokenDetector",
    "github_token": "GitHubTokenDetector",
    "jwt": "JwtTokenDetector",
    "mailchimp": "MailchimpDetector",
    "npm": "NpmDetector",
    "sendgrid": "SendGridDetector",
    "slack": "SlackDetector",
    "square_oauth": "SquareOAuthDetector",
    "stripe": "StripeDetector",
    "twilio": "TwilioKeyDetector",
}
# Issuers that the library lacks.
_PREFIXED = compile_lazily(r"(sk-|[rs]k_test_|whsec_|gsk_|xai-|hf_|AIza|ya29\.|glpat-|github_pat_|pypi-AgE)[\w-]{20,}")
_LONG_WORD = compile_lazily(r"(?<![\w+/.-])[\w+/.-]{20,}+=*", re.ASCII)
_LONG_RUN = compile_lazily(r"[A-Za-z0-9]{16}")
_MIXED_RUN = compile_lazily(r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{8}")
_IN_URL = compile_lazily(r"://(?:([^\s/:@'\"[]{0,200}):([^\s/'\"]{1,500})|([\w-]{20,500}))@[\w\[]")
_IN_HEADER = compile_lazily(r"\b(?:[Bb]earer|[Bb]asic|BASIC) ([\w+/.~-]{16,}=*)")
_VARIABLE = compile_lazily(r"\$[A-Za-z_]+|[{%<\[].*")
_KEY_START = compile_lazily(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----|Private-Lines: \d+")
_KEY_END = compile_lazily(r"-----END [A-Z0-9 ]{0,20}PRIVATE KEY|Private-MAC:")
_KEY_LINE = compile_lazily(r"(?:\\[rn])*([A-Za-z0-9+/]{16,}=*|[A-Za-z0-9+/]{2,}=+)")
_REFERENCE = r"\$\{.*|\$\(.*|\$[A-Z_][A-Z_\d]*|\$\d|%\w+%|%(\(\w+\))?[sdqrv]|[#%]?\{.*\}.*|<.*>|\[.*\]|%5Bsecret.*"
_DUMMY_VALUE = compile_lazily(
    rf"{_REFERENCE}|\*+|\.+|(?i:x+|pass(word|wd)?|pwd?|secret|token|true|false|null|none|nil|yes|no|on|off)"
)
_ORDINARY = compile_lazily(r"[A-Z]?[a-z]{1,11}|[A-Z]{1,11}|[\d.]{1,9}|~?\.{0,2}/[\w./-]*")
MIN_VALUE_LENGTH = 6  # outside secret files and variables, a shorter password is taken for an example
MAX_KEY_LENGTH = 20_000  # characters


class Secret(NamedTuple):
    value: str
    prefix: str = ""  # the text that precedes `value` where it is certainly a secret, such as its name
    is_local: bool = False  # redacted only after `prefix`, even if `value` is distinctive
    may_be_variable: bool = False  # an unquoted word, which is no secret if the project has it as an identifier


@cache
def _load_detector_patterns() -> list[re.Pattern[str]]:
    detectors = (getattr(import_module(f"detect_secrets.plugins.{name}"), kind) for name, kind in _DETECTORS.items())
    return [pattern for detector in detectors for pattern in detector.denylist]


def is_distinctive(value: str) -> bool:
    """Return whether `value` can be masked everywhere. A password such as `postgres` is also a word in the code."""
    return len(value) >= 6 and not _ORDINARY.fullmatch(value) and not _DUMMY_VALUE.fullmatch(value)


def is_random_looking(value: str) -> bool:
    return bool(_MIXED_RUN.search(value))


def is_dummy_value(value: str) -> bool:
    """Return whether `value` is empty, a reference to a variable, a boolean or a stand-in such as `xxx`."""
    return not value.strip() or bool(_DUMMY_VALUE.fullmatch(value))


def find_secrets_by_form(text: str, min_password_length: int = 1) -> Iterator[Secret]:
    yield from map(Secret, _find_private_key_lines(text))
    yield from (secret for secret in _find_url_passwords(text) if len(secret.value) >= min_password_length)
    for match in _IN_HEADER.finditer(text):
        if is_random_looking(match[1]) and not is_test_fixture(text, match.start(), _decode_credentials(match[1])):
            yield Secret(match[1])
    for word in dict.fromkeys(_LONG_WORD.findall(text)):
        yield from map(Secret, _find_tokens(word.rstrip(".")))


def _decode_credentials(value: str) -> str:
    """Return the password in the `value` of a Basic header, or `value` itself if it holds none."""
    try:
        return base64.b64decode(value, validate=True).decode().split(":", 1)[1]
    except (ValueError, IndexError):
        return value


def _find_url_passwords(text: str) -> Iterator[Secret]:
    for match in _IN_URL.finditer(text):
        user, password, token = match.groups()
        if token and is_random_looking(token):
            yield Secret(token)
        elif not password or password == user or is_dummy_value(password) or _VARIABLE.fullmatch(password):
            continue  # in guest:guest, the user name would give the password away
        elif not is_test_fixture(text, match.start(), password):
            yield Secret(password, text[match.start() : match.start(2)])


def _find_tokens(word: str) -> Iterator[str]:
    if len(word) > MAX_KEY_LENGTH:
        return
    if (match := _PREFIXED.match(word)) and (is_random_looking(word) or _LONG_RUN.search(word)):
        yield match[0]
    elif _LONG_RUN.search(word) and not re.fullmatch(r"[0-9a-f]+|[A-Za-z_./-]*[a-z]{3}[A-Za-z_./-]{0,12}", word):
        url = f"https:{word}" if word.startswith("//") else word
        for pattern in _load_detector_patterns():
            for match in pattern.finditer(url):
                if not url[: match.start()][-1:].isalnum():  # otherwise it is an accidental substring of a hash
                    yield url[match.start() :].removeprefix("https:")
                    return


def _find_private_key_lines(text: str) -> Iterator[str]:
    """Yield the lines of private keys, including a key whose start or end is truncated."""
    if "PRIVATE KEY" not in text and "Private-Lines" not in text:
        return
    for after_start in _KEY_START.split(text)[1:]:
        yield from _iter_key_body(_KEY_END.split(after_start[:MAX_KEY_LENGTH], 1)[0].split("\n"))
    end = _KEY_END.search(text)
    if end and not _KEY_START.search(text, 0, end.start()):
        yield from _iter_key_body(text[max(end.start() - MAX_KEY_LENGTH, 0) : end.start()].split("\n")[::-1])


def _iter_key_body(lines: list[str]) -> Iterator[str]:
    """Yield the base64 body in `lines`. Code that only mentions keys has the delimiters without a body."""
    misses = 0
    for line in lines:
        chunks = [chunk for chunk in _KEY_LINE.findall(line) if len(chunk) >= 40 or _is_last_chunk(chunk, line)]
        yield from chunks
        misses = 0 if chunks else misses + 1
        if misses > 4:  # an encrypted key has headers and a blank line first
            return


def _is_last_chunk(chunk: str, line: str) -> bool:
    is_alone = line.strip(" \t\r\"',+-").removesuffix("\\n") == chunk.strip("+") or f"\\n{chunk}\\n" in line
    return is_alone and len(chunk) >= 8 and len(chunk) % 4 == 0
