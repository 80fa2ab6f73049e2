import pytest

from tests.support.fake_model import FakeModel

# Prefill tests need delays within a stream, and therefore a socket.
POLICY_DIRECTORIES = {"checks", "coaching", "compaction", "input", "policies"}


@pytest.fixture
def server(request, serve, monkeypatch):
    """In process for policy tests, unless they start koda as a subprocess."""
    if request.path.parent.name not in POLICY_DIRECTORIES or "koda" in request.fixturenames:
        return serve()
    model = FakeModel()
    model.install_transport(monkeypatch)
    return model
