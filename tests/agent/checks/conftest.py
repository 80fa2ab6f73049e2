import venv

import pytest


@pytest.fixture
def bare_environment(project):
    """A virtual environment without pytest, so that koda uses unittest, which starts much faster."""
    venv.create(project / ".venv", symlinks=True)
    return project / ".venv"
