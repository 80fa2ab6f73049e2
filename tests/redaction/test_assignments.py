"""Every value here is made up."""

import pytest

from koda import AgentConfig
from koda.redaction.redactor import PLACEHOLDER, Redactor

DJANGO_KEY = "django-insecure-" + "8f%s(k#v$2!x@q0=w^r7_b)n+c*e&z-h1m4t6y9u3i5o(p!a#s"
HEX = "9f8e7d6c" + "5b4a39281706f5e4d3c2b1a0"


@pytest.fixture
def mask(project):
    return Redactor(project, AgentConfig(), "salt").mask_text


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("DB_PASSWORD = '{}'", "swordfish"),
        ("DB_PASSWORD = '{}'", "correct horse battery"),
        ("DB_PASSWORD = '{}'", "super-secret-password"),
        ("DB_PASSWORD = '{}'", "$ecret!99"),
        ("SECRET_KEY = '{}'", DJANGO_KEY),
        ('SECRET_KEY = (\n    "{}"\n)', DJANGO_KEY),
        ("SECRET_KEY = os.environ.get('SECRET_KEY', '{}')", DJANGO_KEY),
        ("API_KEY: str = '{}'", "k3y-4-pr0d"),
        ("    api_key: Optional[str] = '{}'", HEX),
        ("        'PASSWORD': '{}',", "swordfish"),
        ("os.environ['DB_PASSWORD'] = '{}'", "hunter2"),
        ("connect(host='db', password='{}')", "Tr0ub4dor&3"),
        ("def test_login():\n    log_in(password='{}')", "Tr0ub4dor&3"),
        ("def test_login():\n    pass\nDATABASE = dict(\n    password='{}',", "hunter2"),
        ("test:\n  password: {}\n", "hunter2"),
        ("STRIPE_KEY = '{}'", HEX),
        ("const dbPassword = `{}`;", "hunter2"),
        ("const key = process.env.API_KEY || '{}';", HEX),
        ("export const clientSecret: string = '{}';", "Zx9~q.Lm"),
        ('\tdbPassword := "{}"', "hunter2"),
        ('const apiKey string = "{}"', HEX),
        ('const API_KEY: &\'static str = "{}";', HEX),
        ('private static final String DB_PASSWORD = "{}";', "hunter2"),
        ('static const char db_password[] = "{}";', "hunter2"),
        ('#define WIFI_PASSWORD "{}"', "hunter2"),
        ('public string ApiKey {{ get; set; }} = "{}";', HEX),
        ("  :password => '{}',", "hunter2"),
        ("define('DB_PASSWORD', '{}');", "swordfish"),
        ("$db_pass = '{}';", "hunter2"),
        ("    environment:\n      POSTGRES_PASSWORD: {}\n", "swordfish"),
        ("    environment:\n      - MYSQL_ROOT_PASSWORD={}\n", "swordfish"),
        ('    environment:\n      - "MYSQL_ROOT_PASSWORD={}"\n', "swordfish"),
        ("      POSTGRES_PASSWORD: {}  # local\r\n", "Tr0ub4dor&3"),
        ("      POSTGRES_PASSWORD: {}\n", "s3cret_pass"),
        ("      POSTGRES_PASSWORD: ${{DB_PASSWORD:-{}}}\n", "hunter2"),
        ("production:\n  password: {}\n", "swordfish"),
        ("  - name: DB_PASSWORD\n    value: {}\n", "swordfish"),
        ("[database]\npassword = {}\n", "swordfish"),
        ("spring.datasource.password={}\n", "hunter2"),
        ("ENV DB_PASSWORD={}\n", "hunter2"),
        ("PGPASSWORD={} psql -h db\n", "hunter2"),
        ("docker run -e DB_PASSWORD={} shop", "hunter2"),
        ("mysql --password={} shop", "hunter2"),
        ("<password>{}</password>", "hunter2"),
        ('<add key="ApiKey" value="{}" />', HEX),
        ('"Server=db;User Id=sa;Password={};Encrypt=true"', "Tr0ub4dor&3"),
        ('"Driver=x;Uid=sa;Pwd={}"', "swordfish"),
        ('"host=db user=shop password={} sslmode=require"', "swordfish"),
        ('"jdbc:mysql://db/shop?user=shop&password={}&ssl=true"', "hunter2"),
        ("@@ -1 +1 @@\n-DB_PASSWORD={}\n", "swordfish"),
        ("@@ -1 +1 @@\n+      password: {}\n", "swordfish"),
        ("compose.yml:12:      POSTGRES_PASSWORD: {}\n", "swordfish"),
        ("a1b2c3d4 (Ann 2026-01-01 10:00:00 +0000 3) DB_PASSWORD = '{}'", "swordfish"),
        ("a1b2c3d4 (Ann 2026-01-01 10:00:00 +0000 3) DB_PASSWORD={}", "swordfish"),
    ],
)
def test_a_literal_assigned_to_a_secret_name_is_redacted(mask, text, secret):
    masked = mask(text.format(secret))
    assert PLACEHOLDER.sub("…", masked) == text.format("…")
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "password = request.form['password']",
        "    password = new_value\n",
        "def log_in(\n    password: str\n):",
        "interface User {\n  password: string\n}",
        "connect(\n    password=stored\n)",
        "const hashed = hash(x)\nsave({\n  password: hashed\n})",
        "PASSWORD = DEFAULT_VALUE\n",
        "PASSWORD_FIELD = 'user_password'",
        "API_KEY = 'X-Api-Key'",
        "ENV_API_KEY = 'OPENAI_API_KEY'",
        "SSL_PASSWORD = 'ssl.keystore.password'",
        "password: 'Enter your password'",
        "  password: Passwort\n",
        "API_KEY = 'your-api-key-here'",
        "password = f'{prefix}-suffix'",
        "POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}",
        "  token: ${{ secrets.GITHUB_TOKEN }}",
        "export DB_PASSWORD=$OTHER_VALUE",
        "PRIVATE_KEY = '/etc/ssl/server.pem'",
        "CACHE_KEY = 'products:v2'",
        "token = '<|endoftext|>'",
        "TOKEN_LIMIT = '100000'",
        f"{{'key': '{HEX}'}}",
        "class LoginTest(TestCase):\n    def setUp(self):\n        create_user(password='hunter2')",
        "func TestDial(t *testing.T) {\n\tdial(`redis://user:hunter2@localhost`)",
        "async def test_login(\n    client,\n) -> None:\n    client.get('http://ann:hunter2@localhost')",
        "def test_login():\n    assert header == 'Basic b3RoZXJfbG9naW46cGFzcw=='",
        "$url .= 'access_token='.$options['token'];",
        "url = '?api_key=' + self.value + '&page=1'",
        "    Field.PASSWORD: 'must be longer',",
        "if password == 'swordfish':",
        "    password: The password of the user.\n",
        "kind = hidden ? 'password' : 'plain1'",
    ],
)
def test_code_that_only_mentions_a_secret_stays(mask, text):
    assert mask(text) == text
