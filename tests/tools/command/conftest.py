import pytest

from tests.support.commands import CommandUser


@pytest.fixture
def make_user(project, cleanup):
    def create_user(root=project, **options):
        user = CommandUser(root, **options)
        cleanup.callback(user.close)
        return user

    return create_user


@pytest.fixture
def editor(make_user):
    """A user in the approval mode `edits`."""
    return make_user(approve="edits")
