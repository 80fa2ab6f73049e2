"""What coaching changes outside this package. Other modules read these values and never test for coaching."""

from dataclasses import dataclass

from koda.config import ToolProtocol


@dataclass(frozen=True)
class CoachingProfile:
    """The defaults apply to a model that is not coached."""

    max_attempts: int = 8
    feedback_rounds: int = 2  # for a failure that the turn caused; later rounds seldom help
    goal_feedback_rounds: int = 2  # for the failure that the request is about
    retry_feedback_rounds: int = 1  # in each attempt after the first
    checks_after_each_edit: bool = False
    idle_timeout_seconds: float = 0  # of a discovered check that prints nothing; 0 disables it
    tool_protocol: ToolProtocol | None = None  # preferred to the one that the server reports
    uses_code_blocks: bool = False  # with the schema protocol, an edit names its file and the code follows as a block
    attaches_guessed_files: bool = False
    max_suspects: int = 10  # of a located fault, whose code one message shows
    max_suspect_tokens: int = 0  # a larger function is ranked last; 0 for no limit
    failure_message_tokens: int = 200


UNCOACHED_PROFILE = CoachingProfile()
COACHED_PROFILE = CoachingProfile(
    max_attempts=16,  # each is one short reply
    feedback_rounds=1,  # a weak model repeats its mistake, and a new attempt costs a third as much
    goal_feedback_rounds=0,
    retry_feedback_rounds=0,
    checks_after_each_edit=True,
    idle_timeout_seconds=15,  # a weak model often writes an endless loop
    tool_protocol="schema",
    uses_code_blocks=True,
    attaches_guessed_files=True,
    max_suspects=1,  # further ones follow, one in each attempt
    max_suspect_tokens=600,  # a weak model cannot rewrite a larger one
    failure_message_tokens=80,
)
