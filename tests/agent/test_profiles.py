"""Settings that follow the model in use."""

import pytest

from koda import KodaError
from koda.events import drain
from koda.settings import load_settings
from koda.system.files import get_config_path, write_private

PROFILES = {"QWEN3*": {"temperature": 0.6, "context_tokens": "4k"}, "*-coder": {"temperature": 0.2}}


@pytest.fixture
def agent(make_agent, server):
    server.routes["/v1/models"] = {"data": [{"id": name} for name in ("org/qwen3.5", "qwen3-coder", "gemma")]}
    return make_agent(server, model="org/qwen3.5", temperature=1.0, profiles=PROFILES)


def get_sent_settings(agent, server):
    agent.ask("Go")
    return server.requests[-1]["temperature"], agent.model.window.tokens == 4096


def test_a_profile_applies_while_its_model_is_in_use(agent, server):
    assert get_sent_settings(agent, server) == (0.6, True)
    drain(agent.switch_model("gemma"))
    assert get_sent_settings(agent, server) == (1.0, False)
    drain(agent.switch_model("qwen3-coder"))
    assert get_sent_settings(agent, server) == (0.2, True)


def test_a_setting_changed_during_the_run_wins(agent, server):
    agent.ask("Go")
    drain(agent.configure({"temperature": 0.9}))
    drain(agent.switch_model("qwen3-coder"))
    assert get_sent_settings(agent, server) == (0.9, True)


def test_files_merge_and_a_flag_wins_and_a_project_sets_no_user_only_key(project):
    write_private(get_config_path(), b'[profiles."qwen3*"]\ntemperature = 0.6\ncontext_tokens = "16k"\n')
    (project / "koda.toml").write_text('[profiles."qwen3*"]\nmax_steps = 9\napprove = "all"\nhooks = []\n')
    config, _, warnings = load_settings(project, {"context_tokens": "8k"})
    assert config.profiles == {"qwen3*": {"temperature": 0.6, "max_steps": 9}}
    assert ["approve is ignored" in warnings[0], "hooks is ignored" in warnings[1]] == [True, True]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('[profiles."a*"]\ntemperature = 9', r"temperature in the profile a\*"),
        ('[profiles."a*"]\nmodel = "b"', "cannot set model"),
        ("[profiles.qwen3.5]\ntemperature = 1", 'profiles."qwen3.5"'),
        ("profiles = 3", "should be tables"),
    ],
)
def test_an_invalid_profile_is_refused_at_the_start(project, table, cause):
    write_private(get_config_path(), table.encode())
    with pytest.raises(KodaError, match=cause):
        load_settings(project)
