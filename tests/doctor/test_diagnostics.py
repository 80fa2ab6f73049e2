import pytest

from koda import AgentConfig
from koda.doctor import diagnostics
from koda.doctor.diagnostics import run_diagnostics
from tests.support.server import LlamaCpp


def get_finding(server, topic, **settings):
    findings = run_diagnostics(AgentConfig(base_url=server.url, sandbox=False, **settings))
    return next(finding for finding in findings if finding.topic == topic)


@pytest.mark.parametrize(("window", "has_advice"), [(4096, True), (8192, True), (16384, False), (32768, False)])
def test_advises_only_a_larger_window(serve, window, has_advice):
    assert ("-c 16384" in get_finding(serve(LlamaCpp, window), "Window").text) == has_advice


def test_shows_the_profile_with_the_users_values(server):
    server.props["model_path"] = "/models/Qwen3.6-27B-Q4_K_M.gguf"
    text = get_finding(server, "Profile", temperature=0.2).text
    assert text.startswith("Qwen3.6; reasoning is sent back")
    assert "temperature=0.2, top_p=0.95" in text


@pytest.mark.parametrize(("problem", "level"), [("", "ok"), ("the kernel is too old", "warn")])
def test_reports_whether_commands_have_an_overlay(monkeypatch, problem, level):
    monkeypatch.setattr(diagnostics, "find_sandbox_problem", lambda: "")
    monkeypatch.setattr(diagnostics, "find_overlay_problem", lambda _: problem)
    finding = next(run_diagnostics(AgentConfig()))
    assert finding.level == level
    assert (problem or "write to an overlay") in finding.text
