import pytest

from koda.ui.repl import dispatch_line
from koda.ui.view import View
from tests.support.fake_model import FakeModel


@pytest.fixture
def server(monkeypatch):
    (model := FakeModel()).install_transport(monkeypatch)
    return model


@pytest.fixture
def enter_line(agent, capsys):
    """Dispatch one line in this process, and return what it printed."""
    view = View(agent.config)
    view.attach_agent(agent)

    def dispatch_and_capture(line):
        dispatch_line(agent, view, line)
        return "".join(capsys.readouterr())

    return dispatch_and_capture
