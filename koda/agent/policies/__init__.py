"""The policies of a turn, in the order in which the loop consults them."""

from koda.agent.checks.checker import Checker
from koda.agent.checks.policy import CheckPolicy
from koda.agent.coaching.policy import CoachingPolicy
from koda.agent.compaction.notes_policy import NotesPolicy
from koda.agent.compaction.summary_policy import SummaryPolicy
from koda.agent.input.fault_localization import FaultLocalizer
from koda.agent.input.retrieval import RetrievalPolicy
from koda.agent.policies.faulty_replies import FaultyReplies
from koda.agent.policies.input_coverage import InputCoveragePolicy
from koda.agent.policies.nested_instructions import NestedInstructions
from koda.agent.policies.repeats import RepeatGuard
from koda.agent.policies.steering import Steering
from koda.agent.policy import Policy
from koda.agent.session import Session


def create_policies(session: Session, request: str) -> list[Policy]:
    checker = Checker(session, request, session.tool_context.changes.get_change_index())
    localizer = FaultLocalizer(checker)
    return [
        RetrievalPolicy(localizer),
        localizer,
        Steering(),
        CoachingPolicy(checker, localizer),
        NestedInstructions(),
        RepeatGuard(),
        FaultyReplies(),
        CheckPolicy(checker),
        SummaryPolicy(),
        NotesPolicy(),
        InputCoveragePolicy(),
    ]
