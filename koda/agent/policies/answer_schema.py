"""Makes a turn's answer JSON that is valid against the caller's schema."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from koda.agent.model.auxiliary import build_prose_request, send_auxiliary_request
from koda.agent.policy import Policy, TurnState
from koda.agent.session import Session
from koda.errors import ServerError, UsageError
from koda.events import Events, Finished, Waiting
from koda.messages import Json, Message, make_note
from koda.text import compile_lazily, truncate_to_line

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

MAX_CORRECTIONS = 2
_CODE_FENCE = compile_lazily(r"(?s)\s*```\w*\n(.*)```\s*")


def create_validator(schema: Json) -> "Validator":
    """Raise UsageError if `schema` is not a valid JSON Schema."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    if not isinstance(schema, dict):
        raise UsageError("The schema must be a JSON object.")
    validator_class = validator_for(schema, Draft202012Validator)
    try:
        validator_class.check_schema(schema)
    except SchemaError as error:
        raise UsageError(
            f"The schema is invalid at {error.json_path}: {truncate_to_line(error.message, 200)}"
        ) from error
    return validator_class(schema, registry=Registry())  # empty, so that no $ref is fetched from the network


class AnswerSchemaPolicy(Policy):
    def __init__(self, schema: Json) -> None:
        self._schema = schema
        self._validator = create_validator(schema)
        self._schema_text = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))

    def begin_turn(self, turn: TurnState) -> Events[None]:
        note = make_note("your final answer must be only JSON with this schema", self._schema_text)
        turn.session.conversation.append_message(note)
        yield from ()

    def end_turn(self, turn: TurnState, end: Finished) -> Events[Finished]:
        if end.outcome != "answered":
            return replace(end, answer="")
        answer = _strip_code_fence(end.answer)
        for _ in range(MAX_CORRECTIONS):
            if not (problem := self._find_problem(answer)):
                break
            answer = _strip_code_fence((yield from self._request_correction(turn.session, problem)))
        if problem := self._find_problem(answer):
            return replace(end, outcome="stopped", answer="", reason=f"The answer does not match the schema: {problem}")
        return replace(end, answer=answer)

    def _find_problem(self, answer: str) -> str:
        from referencing.exceptions import Unresolvable

        try:
            errors = self._validator.iter_errors(json.loads(answer, parse_constant=_reject_constant))
            return next((f"{error.json_path}: {truncate_to_line(error.message, 200)}" for error in errors), "")
        except (ValueError, RecursionError) as error:
            return f"it is not JSON ({error})"
        except Unresolvable as error:
            raise UsageError(f"The schema's $ref {error.ref} is not inside the schema.") from error

    def _request_correction(self, session: Session, problem: str) -> Events[str]:
        instruction = f"the answer is invalid: {problem}. Give it again as only JSON with this schema. Use no tools"
        session.conversation.append_message(make_note(instruction, self._schema_text))
        messages = yield from session.prune_if_needed()
        request = build_prose_request(session, messages, session.budget.window, self._schema)
        waiting = Waiting("preparing", label="Formatting the answer as JSON")
        try:
            reply = yield from send_auxiliary_request(session, request._replace(schema=self._schema), waiting)
        except ServerError:  # constrained decoding supports only a subset of JSON Schema
            reply = yield from send_auxiliary_request(session, request._replace(schema=None, free_text=True), waiting)
        if reply.message.text:
            session.conversation.append_message(Message("assistant", reply.message.text))
        return reply.message.text


def _strip_code_fence(answer: str) -> str:
    match = _CODE_FENCE.fullmatch(answer)
    return (match[1] if match else answer).strip()


def _reject_constant(name: str) -> Any:
    raise ValueError(f"{name} is not a JSON value")
