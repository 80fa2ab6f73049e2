"""Calls and reasoning that arrive as text, split anywhere."""

import json
import random
import re

import pytest

from koda.backends.streaming.json_parsing import make_call
from koda.backends.streaming.splitter import ReplyExpectations, ReplySplitter
from koda.events import TextDelta

CALL = '{"name":"read","arguments":{"path":"a.py"}}'
FORMS = [
    f"<tool_call>\n{CALL}\n</tool_call>",
    f"<tool_call>{CALL}",
    "<tool_call>\n<function=read>\n<parameter=path>\na.py\n</parameter>\n</function>\n</tool_call>",
    "<function=read><parameter=path>a.py</parameter></function></tool_call>",
    "<tool_call>read<arg_key>path</arg_key><arg_value>a.py</arg_value></tool_call>",
    "<tool_call>read\n<arg_key>path</arg_key>\n<arg_value>a.py</arg_value>\n</tool_call>",
    '[TOOL_CALLS][{"name":"read","arguments":{"path":"a.py"},"id":"a1B2c3D4e"}]',
    '[TOOL_CALLS]read[ARGS]{"path":"a.py"}',
    '<|python_tag|>{"name":"read","parameters":{"path":"a.py"}}',
    '<|channel|>commentary to=functions.read <|constrain|>json<|message|>{"path":"a.py"}<|call|>',
    ' to=functions.read<|channel|>commentary json<|message|>{"path":"a.py"}<|call|>',
    '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>read<｜tool▁sep｜>{"path":"a.py"}<｜tool▁call▁end｜><｜tool▁calls▁end｜>',
    '<｜DSML｜tool_calls><｜DSML｜invoke name="read"><｜DSML｜parameter name="path" string="true">a.py'
    "</｜DSML｜parameter></｜DSML｜invoke></｜DSML｜tool_calls>",
    '<|tool_call>call:read{path:<|"|>a.py<|"|>}<tool_call|>',
    f"[TOOL_REQUEST]{CALL}[END_TOOL_REQUEST]",
    "<tool_call>{'name': 'read', 'arguments': {'path': 'a.py',}}</tool_call>",
    '[TOOL_CALLS]read{"path":"a.py"}',
    '<|channel|>analysis to=functions.read <|constrain|>json<|message|>{"path":"a.py"}<|call|>',
    '<|start|>assistant to=functions.read<|channel|>analysis<|message|>{"path":"a.py"}<|end|>',
    "<|tool_call>call:read{path:a.py}<tool_call|><|tool_response>",
    '<minimax:tool_call><invoke name="read">\n<parameter name="path">a.py</parameter>\n</invoke></minimax:tool_call>',
    '<|tool_calls_section_begin|><|tool_call_begin|>functions.read:0<|tool_call_argument_begin|>{"path":"a.py"}'
    "<|tool_call_end|><|tool_calls_section_end|>",
    '<|tool_call_start|>[read(path="a.py")]<|tool_call_end|>',
    '<｜tool▁call▁begin｜>function<｜tool▁sep｜>read\n```json\n{"path":"a.py"}\n```<｜tool▁call▁end｜>',
    '<｜DSML｜function_calls><｜DSML｜invoke name="read">\n{"path":"a.py"}\n</｜DSML｜invoke></｜DSML｜function_calls>',
]
UNTAGGED = [CALL, f"[{CALL}]", f"```json\n{CALL}\n```", '{"name":"read","parameters":{"path":"a.py"}}']
EXAMPLES = [
    f"Write `<tool_call>{CALL}</tool_call>` to read.",
    f"Like this:\n```\n<tool_call>{CALL}</tool_call>\n```\nThat is all.",
    f"A model writes <tool_call>{CALL}</tool_call> and then stops.",
    f"The call is {CALL}",
    f"> A model ends its reply. <tool_call>{CALL}</tool_call>",
    f"```json\n{CALL}\n```\nThat is the format.",
    '{"name": "left-pad", "version": "1.0"}',
    "The tag <tool_call> opens a call.",
]


def split_reply(text, sizes, in_json=False):
    splitter = ReplySplitter(ReplyExpectations(lambda name: name in ("read", "answer"), ["read"], in_json))
    events = []
    offset = 0
    while offset < len(text):
        events += splitter.feed_chunk(text[offset : (offset := offset + sizes())])
    events += splitter.flush_buffer()
    shown = "".join(event.text for event in events if isinstance(event, TextDelta)).strip()
    calls = [(call.name, call.problem or json.loads(call.arguments)) for call in splitter.calls]
    return splitter.prose, splitter.reasoning, calls, shown


def split_at_any_chunk_size(text, in_json=False):
    rng = random.Random(text)
    whole = split_reply(text, lambda: len(text), in_json)
    for max_size in (1, 2, 3, 5, 9, 30) * 3:
        assert split_reply(text, lambda max_size=max_size: rng.randint(1, max_size), in_json)[:3] == whole[:3]
    return split_reply(text, lambda: 3, in_json)


@pytest.mark.parametrize("form", FORMS + UNTAGGED)
def test_each_form_is_one_call_and_no_prose(form):
    assert split_at_any_chunk_size(form) == ("", "", [("read", {"path": "a.py"})], "")


@pytest.mark.parametrize("form", FORMS)
def test_each_form_after_reasoning_and_prose(form):
    assert split_at_any_chunk_size(f"<think>Hm.</think>\nLooking.\n{form}")[:3] == (
        "Looking.",
        "Hm.",
        [("read", {"path": "a.py"})],
    )


@pytest.mark.parametrize("form", FORMS + UNTAGGED)
def test_a_call_cut_off_inside_its_value_never_runs(form):
    calls = split_at_any_chunk_size(form[: form.index("a.py") + 2])[2]
    assert all(isinstance(problem, str) for _, problem in calls)


@pytest.mark.parametrize("text", EXAMPLES)
def test_a_quoted_example_stays_prose(text):
    assert split_at_any_chunk_size(text) == (text, "", [], text)


@pytest.mark.parametrize(
    "form",
    [
        "<think>{}</think>",
        "{}\n</think>",
        "[THINK]{}[/THINK]",
        "<|channel>{}<channel|>",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
    ],
)
def test_a_call_in_reasoning_never_runs(form):
    prose, reasoning, calls, _ = split_at_any_chunk_size(
        form.format(f"Perhaps\n<tool_call>{CALL}</tool_call>\nNo.") + "Answer."
    )
    assert (prose, calls) == ("Answer.", [])
    assert reasoning.startswith("Perhaps")


def test_raw_values_keep_their_indentation():
    text = "<function=read>\n<parameter=old>\n    if a < b:\n\n</parameter>\n</function>"
    assert split_at_any_chunk_size(text * 2)[2] == [("read", {"old": "    if a < b:\n"})] * 2


def test_an_answer_in_json_streams_as_its_text():
    answer = 'Line "one"\n\ttwo \\ é 😀 `<tool_call>`'
    text = json.dumps({"name": "answer", "arguments": {"text": answer}})
    assert split_at_any_chunk_size(text, in_json=True) == (answer, "", [], answer)


@pytest.mark.parametrize("seed", range(300))
def test_chunk_boundaries_change_nothing_in_any_mixture(seed):
    parts = [*FORMS, *UNTAGGED, "<think>", "</think>", "`", "```", "\n", "\n", " ", "Text.", "<", "[", "{", '"', "> "]
    rng = random.Random(seed)
    text = "".join(rng.choices(parts, [1] * (len(parts) - 13) + [4] * 13, k=rng.randint(1, 7)))
    assert split_reply(text, lambda: rng.randint(1, 6))[:3] == split_reply(text, lambda: len(text))[:3]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("{'a': 'b',}", {"a": "b"}),
        ('{a: "b"}', {"a": "b"}),
        ('{"a": "b\nc"}', {"a": "b\nc"}),
        (r'{"a": "\d+\.py\n"}', {"a": "\\d+\\.py\n"}),
        (json.dumps('{"a": "b"}'), {"a": "b"}),
        ('```json\n{"a": "b"}\n```', {"a": "b"}),
        ("", {}),
    ],
)
def test_nearly_valid_json_is_repaired(arguments, expected):
    call = make_call("1", "read", arguments)
    assert (json.loads(call.arguments), call.problem) == (expected, "")


@pytest.mark.parametrize(
    "arguments", ['{"a": "def f(', '{"a": "x = {}', '{"a": "b", ', '{"a": "print("b")"}', "[1, 2]"]
)
def test_what_is_cut_off_or_ambiguous_is_not_guessed(arguments):
    call = make_call("1", "read", arguments)
    assert call.problem
    assert call.arguments == "{}"


ARGUMENTS_AS = {
    "hermes": lambda arguments: f"<tool_call>\n{json.dumps({'name': 'read', 'arguments': arguments})}\n</tool_call>",
    "bare": lambda arguments: json.dumps({"name": "read", "arguments": arguments}),
    "fenced": lambda arguments: f"```json\n{json.dumps({'name': 'read', 'arguments': arguments})}\n```",
    "python": lambda arguments: f"<tool_call>{ {'name': 'read', 'arguments': arguments}!r}</tool_call>",
    "mistral": lambda arguments: f"[TOOL_CALLS]read[ARGS]{json.dumps(arguments)}",
    "devstral": lambda arguments: f"read[ARGS]{json.dumps(arguments)}",
    "harmony": lambda arguments: f"<|channel|>commentary to=functions.read<|message|>{json.dumps(arguments)}<|call|>",
    "deepseek": lambda arguments: f"<｜tool▁call▁begin｜>read<｜tool▁sep｜>{json.dumps(arguments)}<｜tool▁call▁end｜>",
    "qwen": lambda arguments: format_tagged_call(
        "<tool_call>\n<function=read>\n", "<parameter={}>\n{}\n</parameter>\n", "</function>\n</tool_call>", arguments
    ),
    "glm": lambda arguments: format_tagged_call(
        "<tool_call>read", "<arg_key>{}</arg_key><arg_value>{}</arg_value>", "</tool_call>", arguments
    ),
    "dsml": lambda arguments: format_tagged_call(
        '<｜DSML｜ calls><｜DSML｜ invoke name="read">',
        '<｜DSML｜ parameter name="{}" string="true">{}</｜DSML｜ parameter>',
        "</｜DSML｜ invoke></｜DSML｜ calls>",
        arguments,
    ),
    "kimi": lambda arguments: f"<|tool_call_begin|>read:0<|tool_call_argument_begin|>{json.dumps(arguments)}",
    "lfm2": lambda arguments: format_tagged_call(
        "<|tool_call_start|>[read(", "{}={!r},", ")]<|tool_call_end|>", arguments
    ),
    "minimax": lambda arguments: format_tagged_call(
        '<minimax:tool_call><invoke name="read">', '<parameter name="{}">{}</parameter>', "</invoke>", arguments
    ),
    "gemma": lambda arguments: format_tagged_call(
        "<|tool_call>call:read{", '{}:<|"|>{}<|"|>,', "}<tool_call|>", arguments
    ).replace(",}<tool_call|>", "}<tool_call|>"),
}
TAGS = sorted({tag for form in FORMS for tag in re.findall(r"<[^<>]+>|\[[A-Z_]+\]", form)})
PLAIN = ["\n", "\n", " ", "    x = 1", '"', "'", "\\", "{", "}", "```", "é", "<think>", "</think>", "</service>"]


def format_tagged_call(head, argument, terminator, arguments):
    return head + "".join(argument.format(*pair) for pair in arguments.items()) + terminator


@pytest.mark.parametrize("form", ARGUMENTS_AS)
def test_any_content_comes_through_whole_or_the_call_is_refused(form):
    """Only a value that spells out a further argument or call, tag for tag, cannot be told from one."""
    rng = random.Random(form)
    own_tags = re.findall(r"<[^<>]+>", ARGUMENTS_AS[form]({"path": "a"}))
    whole = 0
    for _ in range(300):
        content = "".join(rng.choices([*TAGS, *own_tags * 6, *PLAIN * 3], k=rng.randint(0, 8)))
        arguments = dict(rng.sample([("path", "a.py"), ("content", content)], 2))
        calls = split_reply(ARGUMENTS_AS[form](arguments), lambda: rng.randint(1, 40))[2]
        assert len(calls) == 1, arguments
        if not isinstance(calls[0][1], str):
            assert calls == [("read", arguments)]
            whole += 1
    assert whole > 100


@pytest.mark.parametrize(
    "content",
    ['<service>\n  <parameter name="port">80</parameter>\n</service>', "</function>\n</tool_call>", *FORMS[:6]],
)
@pytest.mark.parametrize("form", ["qwen", "glm", "dsml"])
def test_closing_tags_and_whole_calls_inside_a_value_are_part_of_it(form, content):
    arguments = {"content": content, "path": "a.xml"}
    assert split_at_any_chunk_size(ARGUMENTS_AS[form](arguments))[2] == [("read", arguments)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<function=read>\n<parameter=a>\n1\n<parameter=b>\n2\n</parameter>\n</function>", [{"a": "1", "b": "2"}]),
        ("<tool_call>\n<function=read>\n<parameter=a>\n1\n</function>\n</tool_call>\n" * 2, [{"a": "1"}] * 2),
        (
            "<|tool_call>call:read{a:src/a b.py,b:[x,1],c:{d:true}}",
            [{"a": "src/a b.py", "b": ["x", 1], "c": {"d": True}}],
        ),
        ("<|tool_call_start|>[read(a=true), read(a='x\n\\d')]<|tool_call_end|>", [{"a": True}, {"a": "x\n\\d"}]),
        (f"<|python_tag|>{CALL}; {CALL}", [{"path": "a.py"}] * 2),
        (f"<think>I need the file.\n<tool_call>{CALL}</tool_call>", [{"path": "a.py"}]),
    ],
)
def test_reads_the_deviations_that_servers_accept(text, expected):
    assert split_at_any_chunk_size(text)[2] == [("read", arguments) for arguments in expected]


@pytest.mark.parametrize(
    "text",
    [
        "<|tool_call>call:read{command:echo ${HOME}}<tool_call|>",
        "<|tool_call>call:read{command:echo a, b}<tool_call|>",
        "<|tool_call>call:read{command:a} b}<tool_call|>",
        "<|tool_call_start|>[read(path=open('a').read())]<|tool_call_end|>",
        "<|tool_call_start|>[read('a.py')]<|tool_call_end|>",
        "<|tool_call_start|>[read(path=b'a')]<|tool_call_end|>",
        "<|tool_call_start|>[read(path='sed -n '1p' a')]<|tool_call_end|>",
        "<function=read>\n<parameter=a>\nx = '<parameter=b>'\n</parameter>\n</function>",
    ],
)
def test_refuses_a_value_whose_extent_is_uncertain(text):
    ((name, problem),) = split_at_any_chunk_size(text)[2]
    assert name == "read"
    assert "did not run" in problem


def test_a_raw_patch_is_the_input_argument_only_if_it_is_whole():
    patch = "*** Begin Patch\n*** Add File: a.txt\n+{\n*** End Patch"
    text = f"<|channel|>commentary to=functions.apply_patch<|message|>{patch}<|call|>"
    assert split_at_any_chunk_size(text)[2] == [("apply_patch", {"input": patch})]
    assert "cut off" in make_call("1", "apply_patch", patch[:-4]).problem
