"""Every value here is made up."""

import base64
import io
import re
from urllib.parse import urlsplit

import pytest
from dotenv import dotenv_values

from koda import AgentConfig
from koda.errors import ToolError
from koda.redaction.redactor import PLACEHOLDER, Redactor
from koda.redaction.secret_files import is_secret_variable
from koda.syntax.file_text import decode_file
from tests.support.trees import write_files


@pytest.fixture
def redactor(project):
    return Redactor(project, AgentConfig(), "salt")


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("DB_PASSWORD=correct horse battery", ["correct", "horse", "battery"]),
        ("DB_PASSWORD=correct horse # the old one", ["correct", "horse"]),
        ("DB_PASSWORD = 'correct horse'", ["correct", "horse"]),
        ("export DB_PASSWORD=$ecret99", ["ecret99"]),
        ("ADMIN_HASH=$2b$12$" + "N9qo8uLOickgx2ZMRZoMye", ["N9qo8uLO"]),
        ("DB_PASSWORD=%horse{99", ["horse"]),
        ("DB_PASSWORD=[horse99", ["horse"]),
        ('DB_PASSWORD="horse\\"staple"', ["horse", "staple"]),
        ("DB_PASSWORD=horse#staple", ["horse", "staple"]),
        ("DB_PASSWORD=4711", ["4711"]),
        ('SIGNING_KEY="horse one\nstaple two"', ["horse", "staple"]),
        ('SIGNING_KEY="horse one\r\nstaple two"\r', ["horse", "staple"]),
        ("# DB_PASSWORD=correct horse", ["correct", "horse"]),
        ("DB_PASSWORD: correct horse", ["correct", "horse"]),
        ('DB_PASSWORD="correct horse', ["correct", "horse"]),
        ("DB_PASSWORD=`correct horse`", ["correct", "horse"]),
        ("WALLET=apple horse staple lemon", ["apple", "lemon"]),
        ("DB_PASSWORD=Tschüß Pferd", ["Tschüß", "Pferd"]),
    ],
)
def test_no_part_of_a_dotenv_value_is_shown(redactor, project, line, parts):
    text = f"PORT=8080\n{line}\n"
    write_files(project, {".env": text})
    for masked in (redactor.mask_text(text), redactor.redact_secret_file(project / ".env").decode()):
        assert not [part for part in parts if part in masked]
        assert masked.startswith("PORT=8080\n")
        assert masked.count("\n") == text.count("\n")
        assert redactor.restore_secret_file(project / ".env", masked.encode()) == text.encode()


@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes])
@pytest.mark.parametrize("padding", range(3))
def test_base64_of_a_secret_file_is_redacted(redactor, project, encode, padding):
    text = f"{'#' * (50 + padding)}\nDB_PASSWORD=swordfish\n"
    write_files(project, {".env": text})
    assert not PLACEHOLDER.sub("", redactor.mask_text(encode(text.encode()).decode())).strip()
    harmless = encode(b"PORT=8080\n" * 20).decode()
    assert redactor.mask_text(harmless) == harmless


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-8-sig"])
def test_a_dotenv_file_in_another_encoding_is_redacted(redactor, project, encoding):
    data = "DB_PASSWORD=Tschüß horse\r\nDB_URL=mysql://root:admin@db\r\n".encode(encoding)
    (project / ".env").write_bytes(data)
    assert not re.search("horse|admin", redactor.mask_text(decode_file(project / ".env", data)))
    assert not re.search("horse|admin", redactor.redact_secret_file(project / ".env").decode(encoding))


def test_a_program_can_load_the_redacted_file(redactor, project):
    settings = {
        "DJANGO_SETTINGS_MODULE": "shop.settings.local",
        "API_URL": "http://localhost:8000/api?v=2",
        "ALLOWED_HOSTS": "localhost, 127.0.0.1",
        "TOKEN_LIMIT": "100",
        "COOKIE_DOMAIN": "shop.example.com",
    }
    text = "".join(f"{name}={value}\n" for name, value in settings.items())
    write_files(project, {".env": text, "store.p12": "\0key"})
    assert redactor.redact_secret_file(project / ".env") is None
    assert redactor.redact_secret_file(project / "store.p12") == b""
    write_files(project, {".env": (text := f"{text}DATABASE_URL=postgres://shop:hunter2@localhost:5432/shop\n")})
    redacted = redactor.redact_secret_file(project / ".env").decode()
    values = dotenv_values(stream=io.StringIO(redacted))
    assert urlsplit(values.pop("DATABASE_URL")).port == 5432
    assert values == settings
    assert "hunter2" not in redacted
    assert redactor.mask_text(redacted) == redactor.mask_text(text)


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("TOKEN_LIMIT", "100", False),
        ("MAX_TOKEN", "4096", False),
        ("COOKIE_DOMAIN", "shop.example.com", False),
        ("AUTH_MODE", "oauth2", False),
        ("USE_AUTH", "true", False),
        ("KEY_PREFIX", "shop:cache", False),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/shop/account.json", False),
        ("DATABASE_URL", "postgres://localhost/shop", False),
        ("PWD", "/tmp/a1b2c3d4e5", False),
        ("DATABASE_URL", "postgres://shop:hunter2@localhost/shop", True),
        ("PGPASSWORD", "1234", True),
        ("GITHUB_TOKEN", "blue-horse", True),
        ("STRIPE_KEY", "blue-horse", True),
        ("TOKEN_FOR_CI", "a1b2c3d4e5f6", True),
        ("CI_ACCESS", "glpat-" + "a1b2c3d4e5f6g7h8i9j0", True),
    ],
)
def test_a_variable_is_judged_by_its_name_and_value(redactor, name, value, is_secret):
    assert is_secret_variable(name, value) == is_secret
    assert (redactor.redact_variable(name, value) != value) == is_secret


@pytest.mark.parametrize(
    ("value", "files", "usage"),
    [
        ("my_shop", {"my_shop/cart.py": ""}, "my_shop/cart.py\nmy_shop\nfrom my_shop import cart"),
        ("shop2024", {"src/shop2024.ts": ""}, "src/shop2024.ts"),
        ("my-shop", {"my-shop-api/go.mod": ""}, "my-shop-api/go.mod"),
        ("shop_admin", {"a.py": "def shop_admin(): ...\n"}, "def shop_admin(): ..."),
    ],
)
def test_a_password_that_is_also_a_name_is_redacted_only_beside_its_key(redactor, project, value, files, usage):
    write_files(project, {".env": f"POSTGRES_PASSWORD={value}\n", **files})
    assert redactor.mask_text(usage) == usage
    for line in (f"POSTGRES_PASSWORD={value}", f"  POSTGRES_PASSWORD: {value}", f"postgres://shop:{value}@db"):
        assert value not in redactor.mask_text(line)


def test_a_copy_in_a_string_or_a_comment_is_not_a_name(redactor, project):
    source = "connect('blue_horse')  # blue_horse\n"
    write_files(project, {".env": "POSTGRES_PASSWORD=blue_horse\n", "a.py": source})
    assert "blue_horse" not in redactor.mask_text(source)


def test_a_value_returns_only_to_a_file_that_held_it(redactor, project):
    text = "DB_PASSWORD=postgres\n"
    write_files(project, {".env": text})
    masked = redactor.mask_text(text)
    with pytest.raises(ToolError, match="would get the placeholder"):
        redactor.unmask_text(masked, "DB_USER=postgres\n", project / ".env.example")
    assert redactor.restore_secret_file(project / ".env.local", masked.encode()) == masked.encode()
    assert redactor.unmask_text("", text, project / ".env") == ""
    assert redactor.unmask_text(masked, "", project / ".env") == text


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        (":set api_key abcd", ":set api_key …"),
        ("use api_key=blue-horse here", "use api_key=… here"),
        ("the password is hunter2", "the password is …"),
        ("why is api_key missing from the request?", "why is api_key missing from the request?"),
    ],
)
def test_a_prompt_is_redacted_for_the_history(redactor, prompt, expected):
    assert PLACEHOLDER.sub("…", redactor.mask_prompt(prompt)) == expected
    assert not redactor.count_new_redactions()
