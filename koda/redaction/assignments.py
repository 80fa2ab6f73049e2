"""Finds literals that are assigned to secret names, in source code, configuration and diffs. Pure functions.

The text may be any part of any file or output, so this matches the forms that languages share instead of parsing one.
"""

import re
import string
from collections.abc import Iterator

from koda.redaction.fixtures import is_inside_test, is_test_fixture
from koda.redaction.patterns import MIN_VALUE_LENGTH, Secret, is_dummy_value, is_random_looking
from koda.text import compile_lazily
from koda.workspace.secret_names import NameKind, classify_name, split_name

MAX_LINE_START = 200  # characters before a name that are inspected
MAX_USES = 20  # of a word, that are inspected
MIN_KEY_WORDS_LENGTH = 10  # of an API key or a token that consists of plain words
MIN_TOKEN_LENGTH = 16  # of a value whose name is ambiguous

_NAME_END = compile_lazily(r"(?:[Pp]ass|PASS|[Pp]wd|PWD|_PW|[Ss]ecret|SECRET|[Tt]oken|TOKEN|[Kk]ey|KEY)[\w.-]{0,40}+")
_NAME_CHARACTERS = f"{string.ascii_letters}{string.digits}_.-"
_TYPE = r"(?:\??: ?&?[\w.\[\]|?' ]{1,30}?| string|\[\w{0,20}\]| \{ get; (?:\w+; )?\})"
_QUOTED = (
    r"""(?:[rbuLR@]|u8|(?:SecretStr|String::from|\[\]byte)\()?(?P<quote>"{3}|'{3}|["'`])"""
    r"(?P<value>(?:\\.|(?!(?P=quote))[^\\\n]){1,500}+)(?P=quote)"
)
_OPERATOR = r"(?:=>|:=|\|\|=?|\?\?=?|=(?!=)(?:[ \t]*+\(?\r?\n[+ -]?)?|:)"
_ASSIGNED_LITERAL = compile_lazily(
    rf"""(?:["']?\]?{_TYPE}?[ \t]*+{_OPERATOR}|["']\) (?:or|\|\||\?\?)|["'] value=)[ \t]*+{_QUOTED}(?!\.join)"""
)
_ARGUMENT_LITERAL = compile_lazily(rf"""(?:["'],[ \t]*+(?:default ?= ?)?|[ \t]++){_QUOTED}""")
_SETTER_CALL = compile_lazily(
    r"""(?:\b(?:define|[Gg]et[Ee]nv|env|environ\.(?:get|setdefault)|ENV\.fetch|config|setProperty)\(\s*["']"""
    r"|#\s*define\s+)$"
)
# In 'token=' + a + '&b', the quote after the name ends a string.
_BETWEEN_STRINGS = compile_lazily(r"\s*(?:\.\s*\$|\+|<<|,\s)[\w\s$.>()-]*[+.,<\[(]\s*")
_WORD_BEFORE = compile_lazily(r"""[ \t]*[:=][ \t]*["']?([\w.-]+)""")  # matches reversed text
_ELEMENT_TEXT = compile_lazily(r">(?P<value>[^<>\n]{1,500})</")
_VARIABLE_DEFAULT = compile_lazily(r":[-=](?P<value>[^{}\n]{1,500})\}")
_ENVIRONMENT_ENTRY = compile_lazily(r"""["']?\r?\n[+ -]?[ \t]*value: ["']?(?P<value>[^"'\r\n]{1,500})""")
# What may precede a name that starts its line: a prefix from grep, diff or git blame, a comment or list marker.
_LINE_START = compile_lazily(
    r"(?:[^\s:]+:)?(?:\d+(?: in [\w.]+)?[:-] ?|\s*\d+\t|\^?[\da-f]{7,40} .*\d\) )?[+<>-]?"
    r"(?P<indent>[ \t]*)(?P<marker>- |[#;] ?|export |ENV |ARG )?"
)
_REST_OF_LINE = compile_lazily(
    r"(?P<operator>[ \t]*=[ \t]*|:[ \t]+)(?P<value>[^\s\"'`=>|&{\[][^\r\n]{0,500}?)(?:[ \t]+#.*|[ \t]+\\)?[ \t\r]*$",
    re.MULTILINE,
)
_PARAMETER = compile_lazily(r"""=(?P<value>[^\s"'`;&=,(){}<>\[\]\\]{1,500}+=*)(?=[\s"'`;&]|$)""")
_PARAMETER_CONTEXT = compile_lazily(r"(?:[?&]|(?:host|user|dbname)=[^\s,]+ )$")
_CONNECTION_STRING = compile_lazily(r"[\w ]=[^\s=;][^=;]*;$")
_CONNECTION_VALUE = compile_lazily(r"""=(?P<value>[^\s;"'][^;"'\r\n]{0,500})""")
_COMMAND = compile_lazily(r"\S+ .*(?:(?<!\S)-|[/=|&]).*")  # as in PGPASSWORD=x psql -h db
_EXPRESSION = compile_lazily(
    r".*[,;(\[{:\\]|[\w.$@:>!*&-]+[(\[].*|[$@:*&!-]?[A-Za-z_]\w*(?:(?:\??\.|::|->)[A-Za-z_]\w*)+.*|[$@:*!]+[A-Za-z_]+"
    r"|.* (?:[-+*/|&=%?]+|if|or|and|as) .*|(?:await|new|not|lambda|function)\b.*|\(.*|\w+<.*|str(?:ing)?|bytes|[a-z]\d+"
)
_WORDS = compile_lazily(r"(?:[A-Z]?[^\W\d_A-Z]{2,}+|[A-Z]{2,}+(?![a-z])|\b\w\b|[\s_./:,'!?()-])++")
_PATH = compile_lazily(r"(?:~|\.{0,2})/[\w./-]*|\w+://.*|[\w./-]+\.(?:pem|key|json|txt|html?|ya?ml|p12|crt)")
_STAND_IN = compile_lazily(
    r"(?i)(?<![a-z])(?:your|example|dummy|fake|mock|test|sample|placeholder|change.?(?:me|it|this)|invalid|wrong|foo|bar"
    r"|redacted|todo)|xxx|\*\*\*|\.\.\.|…"
)
_INTERPOLATION = compile_lazily(r"[$#]\{|\{\w*\}|\{\{|\$\(|<%")


def find_assigned_secrets(text: str) -> Iterator[Secret]:
    for name_end in _NAME_END.finditer(text):
        end = name_end.end()
        if text[end : end + 1] in "(,;)":
            continue
        line_start = text[max(name_end.start() - MAX_LINE_START, 0) : name_end.start()].rpartition("\n")[2]
        name = line_start[len(line_start.rstrip(_NAME_CHARACTERS)) :] + name_end[0]
        name = name.lstrip("-") if name.startswith("-") and name[1:2] != "-" else name
        if (kind := classify_name(name)) is NameKind.ORDINARY:
            continue
        before = (line_start + name_end[0]).removesuffix(name)
        if _CONNECTION_STRING.search(before):
            match = _CONNECTION_VALUE.match(text, end)
            kind = NameKind.PASSWORD if name.lower() == "pwd" else kind
        else:
            match = _match_value(text, end, name, before)
        if not match or not _is_secret_literal(name, kind, value := match["value"]):
            continue
        if kind < NameKind.CREDENTIAL and is_inside_test(text, name_end.start()):
            continue
        if _is_token(value) or not is_test_fixture(text, name_end.start(), value):
            may_be_variable = (
                match.re.pattern == _REST_OF_LINE.pattern and value.replace("_", "").isalpha() and not name.isupper()
            )
            yield Secret(value, name + text[end : match.start("value")], may_be_variable=may_be_variable)


def _match_value(text: str, offset: int, name: str, before: str) -> re.Match[str] | None:
    """Match the literal after the `name` that ends at `offset`. `before` is the text before `name` on its line."""
    if match := _ASSIGNED_LITERAL.match(text, offset):
        is_conditional = before.rstrip("\"'").endswith(("? ", "case "))
        is_enum_key = text[offset] == ":" and re.fullmatch(r"[A-Z]\w*\.[A-Z_]+", name)
        return None if is_conditional or is_enum_key or _BETWEEN_STRINGS.fullmatch(match["value"]) else match
    if _SETTER_CALL.search(before):
        return _ARGUMENT_LITERAL.match(text, offset)
    if before.endswith("<"):
        return _ELEMENT_TEXT.match(text, offset)
    if before.endswith("${"):
        return _VARIABLE_DEFAULT.match(text, offset)
    if before.rstrip("\"'").endswith("name: "):
        return _ENVIRONMENT_ENTRY.match(text, offset)
    if (start := _LINE_START.fullmatch(before)) and (match := _REST_OF_LINE.match(text, offset)):
        is_statement = start["indent"] and not start["marker"] and "=" in match["operator"] and not name.isupper()
        if _is_unquoted_literal(match["value"], text, name, bool(is_statement)):
            return match
    match = _PARAMETER.match(text, offset)
    is_parameter = name.startswith("--") or name.isupper() or _PARAMETER_CONTEXT.search(before)
    if match and (is_parameter or _is_token(match["value"])):
        return match if not _EXPRESSION.fullmatch(match["value"]) else None
    return None


def _is_unquoted_literal(value: str, text: str, name: str, is_statement: bool) -> bool:
    """Return whether `value` is a literal of YAML, INI or the shell, and not an expression or prose."""
    if _EXPRESSION.fullmatch(value) or _COMMAND.fullmatch(value):
        return False
    if " " in value:
        return name.isupper() and not is_statement and value[0].islower() and not value.endswith(".")
    if not value.isidentifier() or _is_token(value):
        return True
    if is_statement:
        return False
    if not _WORDS.fullmatch(value):
        return True
    if classify_name(value) and not name.isupper():
        return False
    if not value.islower() or name.isupper():
        return value.islower()
    # A variable or a type also occurs where no secret name precedes it.
    uses = (_WORD_BEFORE.match(before[-MAX_LINE_START:][::-1]) for before in text.split(value, MAX_USES)[:-1])
    return all(use and classify_name(use[1][::-1]) for use in uses)


def _is_token(value: str) -> bool:
    letters_in_words = sum(map(len, re.findall(r"[A-Z][a-z]{2,}|(?<![A-Za-z\d])[a-z]{3,}", value)))
    return (
        len(value) >= MIN_TOKEN_LENGTH
        and bool(re.fullmatch(r"[\w+/.:=-]+", value))
        and is_random_looking(value)
        and letters_in_words < 0.7 * len(value)
    )


def _is_secret_literal(name: str, kind: NameKind, value: str) -> bool:
    if len(value) < MIN_VALUE_LENGTH or is_dummy_value(value) or "[secret:" in value:
        return False
    if _INTERPOLATION.search(value) or (_PATH.fullmatch(value) and not _is_token(value.lstrip("/"))):
        return False
    name_words = split_name(name.rpartition(".")[2])
    if kind < NameKind.CREDENTIAL:
        # `key` alone names an entry of a mapping, whose value is often a hash.
        is_named = name_words[-1:] != ["key"] or (name.isupper() and len(name_words) > 1)
        return _is_token(value) and is_named and (kind is NameKind.AMBIGUOUS or name.isupper())
    if _is_token(value):
        return True
    if _STAND_IN.search(value):
        return False
    if not _WORDS.fullmatch(value):
        return " " not in value or not re.search(r"[^\w !-]", value, re.ASCII)
    if kind is not NameKind.PASSWORD and len(value) < MIN_KEY_WORDS_LENGTH:
        return False
    return _is_secret_phrase(name, name_words, value)


def _is_secret_phrase(name: str, name_words: list[str], value: str) -> bool:
    """A `value` of plain words may also be a label, a message, or the name of a field, header or variable."""
    value_words = split_name(value)
    if not value.isascii() or not value_words or value.isupper() or value.rstrip()[-1] in ".:?":
        return False
    if set(name_words[-1:]) & set(value_words) and (len(set(value_words) - set(name_words)) < 2 or "." in value):
        return False
    is_label = value[0].isupper() and (" " in value or value.isalpha())
    return not is_label or (name.isupper() and len(name_words) > 1 and name_words[-1] not in value_words)
