import pytest

from koda import AgentConfig
from koda.events import Finished
from koda.ui.terminal import screen


@pytest.mark.parametrize(("threshold", "notify", "bell_count"), [(0, True, 1), (0, False, 0), (3600, True, 0)])
def test_only_a_long_turn_rings_and_only_with_notify(monkeypatch, capsys, threshold, notify, bell_count):
    monkeypatch.setattr(screen, "LONG_OPERATION_SECONDS", threshold)
    screen.Screen(AgentConfig(notify=notify)).watch_events(event for event in [Finished("answered", "Done.")])
    assert capsys.readouterr().err.count("\a") == bell_count
