"""Appends to an answer how much of an oversized input the model has read."""

from dataclasses import replace

from koda.agent.policy import Policy, ResultAnnotation, TurnState
from koda.events import Events, Finished, Notice
from koda.messages import ToolCall
from koda.tools.base import Result


class InputCoveragePolicy(Policy):
    def handle_result(self, turn: TurnState, call: ToolCall, result: Result) -> ResultAnnotation:
        metadata = result.metadata
        for coverage in turn.session.state.input_coverages:
            if coverage.name and coverage.name in call.arguments:
                coverage.is_in_use = True
            if metadata.kind == "read" and metadata.ok and metadata.first and metadata.subject == coverage.name:
                coverage.record_read(metadata.first, metadata.last)
        return ResultAnnotation()

    def end_turn(self, turn: TurnState, end: Finished) -> Events[Finished]:
        caveats = [coverage.format_caveat() for coverage in turn.session.state.input_coverages if coverage.is_in_use]
        for coverage in turn.session.state.input_coverages:
            coverage.is_in_use = False
        if turn.has_answer_schema:
            yield from map(Notice, filter(None, caveats))
        if turn.has_answer_schema or not end.answer:
            return end
        return replace(end, answer="\n\n".join([end.answer, *(f"({caveat})" for caveat in caveats if caveat)]))
