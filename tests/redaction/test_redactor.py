"""Every value here is made up, and put together so that no scanner takes this file for a leak."""

import base64
import hashlib
import json
import random
import re
import string
import subprocess
from pathlib import Path

import pytest

from koda import AgentConfig, Decision
from koda.redaction.redactor import PLACEHOLDER, Redactor
from koda.workspace.secret_names import is_secret
from tests.support.checks import join_notices
from tests.support.replies import make_call
from tests.support.trees import write_files


def generate_random_text(length, letters=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(letters, k=length))


TOKEN = "ghp_" + generate_random_text(36)
KEY_LINES = re.findall(".{1,64}", base64.b64encode(random.Random(1).randbytes(1190)).decode())
KEY = "\n".join(["-----BEGIN RSA " + "PRIVATE KEY-----", *KEY_LINES, "-----END RSA " + "PRIVATE KEY-----", ""])


@pytest.fixture
def mask(project):
    return Redactor(project, AgentConfig(), "salt").mask_text


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("token {}.", TOKEN),
        ("id={}", "AKIA" + generate_random_text(16, string.ascii_uppercase)),
        ("aws_secret_access_key = {}", generate_random_text(20) + "/" + generate_random_text(19)),
        ("Client('{}')", "sk-ant-api03-" + generate_random_text(80)),
        ("{}", "sk-proj-" + generate_random_text(48)),
        ("{}", "xoxb-" + "123456789012-1234567890123-" + generate_random_text(24)),
        ("{}", "sk_live_" + generate_random_text(24)),
        ("?key={}&x", "AIza" + generate_random_text(35)),
        ("Cookie: s={};", f"eyJ{generate_random_text(30)}.eyJ{generate_random_text(40)}.{generate_random_text(43)}"),
        ("Authorization: Bearer {}", generate_random_text(32)),
        ('API_KEY = "{}"', generate_random_text(32, "0123456789abcdef")),
        ("postgres://shop:{}@db/shop", "p@ss!word"),
        ("redis://:{}@db", "hunter"),
        ("url = https://{}@example.com/a.git", generate_random_text(40, "0123456789abcdef")),
    ],
)
def test_a_secret_is_known_by_its_form(mask, text, secret):
    masked = mask(text.format(secret))
    assert PLACEHOLDER.sub("{}", masked) == text
    assert mask(masked) == masked


@pytest.mark.parametrize("text", [KEY, KEY[:700], KEY[700:], json.dumps({"k": KEY}), KEY.replace("\n", "\r\n")])
def test_no_line_of_a_private_key_survives_any_truncation(mask, text):
    masked = mask(text)
    assert not [line for line in KEY_LINES if line in masked]
    assert masked.count("\n") == text.count("\n")


def test_hashes_lock_files_and_ordinary_code_stay(mask, project):
    write_files(project, {".env": "NODE_ENV=development\nDB_PASSWORD=postgres\nPORT=8080\nAPP=shop.settings.local\n"})
    hashes = [hashlib.sha512(bytes([number])) for number in range(200)]
    lock = [
        f'"integrity": "sha512-{base64.b64encode(item.digest()).decode()}" {item.hexdigest()[:40]}' for item in hashes
    ]
    code = "import postgres, shop.settings.local  # development on 8080\npassword = read_password_from_keyring2(x)"
    sources = [path.read_text() for path in Path(__file__).parents[2].glob("koda/**/*.py")]
    for text in ["\n".join(lock), code, 'f"postgres://{user}:{password}@db"', *sources]:
        assert mask(text) == text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env-prod", "export API_TOKEN='{}'\r\n"),
        ("web/.dev.vars", "\ufefftoken={}"),
        ("service-account.json", '{{"token": "{}"}}'),
        ("terraform.tfstate.backup", '{{"a": {{"admin_token": "{}"}}}}'),
        (".bash_history", "ls\nSHOP_TOKEN={} ./deploy\n"),
        (".netrc", "machine token login me password {}\n"),
        (".git/config", "[remote]\nurl = https://token:{}@example.com/a.git\n"),
    ],
)
def test_no_tool_brings_the_values_of_a_secret_file(agent, server, project, name, text):
    write_files(project, {name: text.format("blue-horse")})
    server.script = [
        make_call("search", pattern="(?i)token"),
        make_call("read_file", path=name),
        make_call("run_command", command="grep -rhoa 'blue-[a-z]*' ."),
    ]
    assert "Masked 1 secret" in join_notices(agent.run("Look"))
    assert PLACEHOLDER.fullmatch(server.get_tool_results()[-1])
    assert "blue-horse" not in str(server.requests)


@pytest.mark.parametrize("name", [".env.example", "id_rsa.pub", "secrets.py", "environment.ts", "keys.md", ".environ"])
def test_a_name_that_only_sounds_secret_is_not(name):
    assert not is_secret(name)


def test_pipes_attachments_variables_and_the_middle_of_a_key_are_masked(make_agent, server, project, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "blue-horse")
    write_files(project, {"notes.md": TOKEN, "deploy": KEY})
    server.script = [
        make_call("read_file", path="deploy", offset=3, limit=2),
        make_call("run_command", command="echo $SHOP_PASSWORD"),
    ]
    list(make_agent(server).run("See @notes.md", piped=f"+ token = {TOKEN}"))
    assert not [secret for secret in (TOKEN, "blue-horse", *KEY_LINES) if secret in str(server.requests)]


def test_approval_or_setting_disables_masking(user, project):
    write_files(project, {".env": "TOKEN=blue-horse\n", "a": TOKEN})
    user.answers = [Decision(True)]
    user.run_turn(make_call("read_file", path=".env"), make_call("read_file", path="a"))
    assert "blue-horse" in user.server.get_tool_results()[0]
    assert TOKEN not in user.server.get_tool_results()[1]
    user.agent.config.mask_secrets = False
    user.run_turn(make_call("read_file", path="a"))
    assert TOKEN in user.server.get_tool_results()[-1]


def test_an_edit_keeps_the_real_bytes_also_after_a_resume(run_tool, agent, make_agent, server, project):
    write_files(project, {"a.py": f'key = "{TOKEN}"\r\nn = 1\r\n'})
    run_tool("read_file", path="a.py")
    line = server.get_tool_results()[-1].split("\n")[0]
    assert "Not run" in run_tool("run_command", command=f"echo '{line}' > a.py").text
    agent.close()
    resumed = make_agent(server)
    resumed.resume()
    server.script = [
        make_call("edit_file", path="a.py", old=f"{line}\nn = 1", new=f"{line.replace('key', 'KEY')}\nn = 2"),
        make_call("write_file", path="b.py", content="key = '[secret:000000]'"),
    ]
    resumed.ask("Go")
    assert (project / "a.py").read_bytes() == f'KEY = "{TOKEN}"\r\nn = 2\r\n'.encode()
    assert not (project / "b.py").exists()
    assert TOKEN not in str(server.requests)


def test_a_placeholder_from_dotenv_is_not_written_to_another_file(run_tool, server, project):
    write_files(project, {".env": "DB_PASSWORD=blue-horse\n", "a.py": "x = 1\n"})
    run_tool("run_command", command="cat .env")
    line = server.get_tool_results()[-1]
    assert PLACEHOLDER.search(line)
    assert "would get the placeholder" in run_tool("write_file", path=".env.example", content=line).text
    assert "would get the placeholder" in run_tool("edit_file", path="a.py", old="x = 1", new=line).text
    assert sorted(path.name for path in project.iterdir() if path.is_file()) == [".env", "a.py"]
    assert (project / "a.py").read_text() == "x = 1\n"


@pytest.mark.parametrize("command", ["cat .env", "base64 .env", "git log -p", "git blame compose.yml", "git grep -n ."])
def test_no_command_shows_a_password(make_agent, server, project, command):
    compose = "services:\n  db:\n    environment:\n      POSTGRES_PASSWORD: swordfish\n"
    write_files(project, {"compose.yml": compose, "settings.py": "DB_PASSWORD = 'hunter2'\n"})
    git = "git -c user.name=a -c user.email=a@example.com"
    subprocess.run(f"git init -q && git add . && {git} commit -qm a", shell=True, cwd=project, check=True)
    write_files(project, {".env": "A_SECRET=correct horse\nB_SECRET=$taple99\n"})
    server.script = [make_call("run_command", command=command)]
    make_agent(server, approve="all").ask("Look")
    [result] = server.get_tool_results()
    assert PLACEHOLDER.search(result)
    assert not re.search("swordfish|hunter2|horse|taple99|QV9TRUNS", result)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("read_file", {"path": "a.txt"}),
        ("search", {"pattern": "word"}),
        ("run_command", {"command": "cat a.txt"}),
        ("edit_file", {"path": "a.txt", "old": "word word other", "new": "b"}),
    ],
)
def test_no_part_of_a_token_survives_the_truncation_of_its_line(run_tool, server, project, name, arguments):
    write_files(project, {"a.txt": "word word " + " ".join([TOKEN] * 3000) + "\n"})
    assert "ghp_" not in run_tool(name, **arguments).text
    assert not [part for part in (TOKEN[:5], TOKEN[-5:]) if part in str(server.requests)]


def test_a_package_named_like_the_password_stays_usable(run_tool, server, project):
    write_files(project, {".env": "POSTGRES_PASSWORD=my_shop\n", "my_shop/cart.py": "import my_shop\n"})
    run_tool("search", pattern="import")
    assert server.get_tool_results()[-1] == "my_shop/cart.py\n1: import my_shop"
