"""Runs the calls of one reply. Each gets a result and its two events, whatever happens to it."""

from koda.agent.policy import TurnState
from koda.events import Events, Finished, ToolFinished, ToolStarted
from koda.messages import Message, ResultMetadata
from koda.permissions.approvals import NoApproverError
from koda.text import replace_surrogates
from koda.tools.base import Result
from koda.tools.executor import ToolExecutor

MIN_OUTPUT_TOKENS = 160


def run_calls(turn: TurnState, message: Message) -> Events[Finished | None]:
    """Store `message` and its results, which share one output limit. Return a `Finished` if the turn must end."""
    session = turn.session
    token_budget = session.budget.output_tokens
    end: Finished | None = None
    skip_reason = ""
    executor = ToolExecutor(session.tool_registry, session.tool_context)
    session.conversation.append_message(message)
    for number, call in enumerate(message.calls):
        session.tool_context.cancellation.raise_if_cancelled()
        subject = session.tool_registry.get_subject(call)
        yield ToolStarted(call.name, subject, call_id=call.id)
        texts = []
        if skip_reason:
            result = Result(skip_reason, ResultMetadata("other", subject, ok=False), summary=skip_reason)
        else:
            output_limit = session.get_output_limit(
                max(token_budget // (len(message.calls) - number), MIN_OUTPUT_TOKENS)
            )
            result = yield from executor.execute_call(call, output_limit, message.calls[number + 1 :])
            if isinstance(result.error, NoApproverError):
                reason = f"{call.name} needs approval and there is no terminal to ask on. {_advise_approval(turn)}"
                end = Finished("refused", reason=reason)
            if result.metadata.declined or end:
                skip_reason = "Not done, because the call before it was refused."
            for policy in turn.policies:
                annotation = policy.handle_result(turn, call, result)
                texts.append(annotation.text)
                if annotation.end and not end:
                    end, skip_reason = annotation.end, "Not done, because the turn was stopped."
        text = replace_surrogates("\n".join([result.text, *filter(None, texts)]))
        stored = Message("tool", text, call_id=call.id, metadata=result.metadata, images=result.images)
        session.conversation.append_message(stored)
        token_budget -= session.counter.count_message(stored)
        ok = result.metadata.ok
        yield ToolFinished(call.name, subject, ok, result.text, result.summary, result.diff, call_id=call.id)
        if result.interrupted:
            session.tool_context.cancellation.raise_if_cancelled()
            raise KeyboardInterrupt
    return end


def _advise_approval(turn: TurnState) -> str:
    if turn.session.config.approve == "ask":
        return "Pass --approve edits to allow changes to the project, with commands still in the sandbox."
    return "Allow it always in a chat, or list its host or port in the settings. --yes allows all and confines nothing."
