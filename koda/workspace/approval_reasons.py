"""The reasons for which a path needs approval."""

from enum import StrEnum


class ApprovalReason(StrEnum):
    """Why a path needs the user's approval in every mode but `all`. The value is the text that the user reads."""

    OUTSIDE_WORKSPACE = "outside the workspace"
    MCP_CONFIG = "names programs for koda to start"
    GIT_DIRECTORY = "inside .git"
    KODA_FILE = "one of koda's own files"
    SECRET_FILE = "may hold secrets"
