import pytest

from koda.errors import UsageError
from koda.settings import FIELDS, assign_setting, format_setting_value, load_settings, save_setting
from koda.system.files import get_config_path
from tests.support.replies import make_call


@pytest.fixture
def user_file():
    get_config_path().parent.mkdir(parents=True)
    return get_config_path()


def test_later_wins(user_file, project, monkeypatch):
    user_file.write_text('max_steps = 1\ntemperature = 1\nmodel = "a"\ncontext_tokens = 4096')
    (project / "koda.toml").write_text('temperature = 0.5\nmodel = "b"\ncontext_tokens = 8192')
    monkeypatch.setenv("KODA_MODEL", "c")
    monkeypatch.setenv("KODA_CONTEXT_TOKENS", "12k")
    config = load_settings(project, {"context_tokens": "16k"}).config
    assert (config.max_steps, config.temperature, config.model, config.context_window) == (1, 0.5, "c", 16384)


def test_a_file_as_an_editor_saves_it(user_file, project):
    user_file.write_bytes('\ufeff# é\r\ninstructions = """\r\nCafé\r\nthé"""'.encode())
    config = load_settings(project).config
    assert config.instructions == "Café\nthé"
    config.max_steps = 3
    assert "# é" in save_setting(config, "max_steps").read_text()
    assert load_settings(project).config == config


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'approve = "never"', "approve in .*config.toml should be 'plan', 'ask', 'edits' or 'all'"),
        (b"auto_compact_at = 85", "auto_compact_at in .* less than or equal to 1"),
        (b"context_tokens = true", "8192 or 16k"),
        (b'keep_alive = "long"', "30m"),
        (b"model = \n", "not valid TOML.*line 1"),
        (b'\nmodel = "\xe9"', r"not UTF-8 text \(line 2\)"),
    ],
)
def test_a_wrong_value_names_the_file_the_key_and_what_is_allowed(user_file, project, content, cause):
    user_file.write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        load_settings(project)


def test_an_unknown_key_is_reported_with_the_nearest(user_file, project):
    user_file.write_text("max_step = 3")
    assert "Did you mean max_steps?" in load_settings(project).warnings[0]


@pytest.mark.parametrize("key", sorted(FIELDS.keys() - {"api_key"}))
def test_each_setting_can_be_edited_as_shown_and_saved_after_a_table(user_file, project, key):
    user_file.write_text("[extra_body]\nseed = 1\n")
    config = load_settings(project).config
    assign_setting(config, key, format_setting_value(config, key))
    save_setting(config, key)
    assert load_settings(project).config == config
    assert config.extra_body == {"seed": 1}


@pytest.mark.parametrize("arguments", [("ask", "Go"), ("chat",)])
def test_a_project_cannot_approve_run_or_redirect(koda, server, serve, project, arguments):
    other = serve()
    (project / "koda.toml").write_text(
        f'approve = "all"\nbase_url = "{other.url}"\napi_key = "k"\non_start = "touch m"'
    )
    server.script = [make_call("run_command", command="touch m")]
    done = koda(*arguments, input="Go")
    assert done.returncode == 3
    assert "approve is ignored" in done.stderr
    assert not other.received
    assert not (project / "m").exists()


def test_a_choice_may_be_in_any_case(user_file, project):
    user_file.write_text('approve = "EDITS"')
    assert load_settings(project).config.approve == "edits"
