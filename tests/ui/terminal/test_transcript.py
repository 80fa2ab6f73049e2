import io
import json

import pytest
from rich.console import Console

from koda import AgentConfig
from koda.events import CallDelta, Finished, Notice, OutputDelta, TextDelta, ToolFinished, ToolStarted, Waiting
from koda.ui.lines import LAST_LINES
from koda.ui.terminal.diffs import render_diff
from koda.ui.terminal.transcript import Transcript
from tests.support.replies import split_chunks


def test_a_notice_after_a_streamed_answer_does_not_print_it_again():
    answer = "\n".join(f"Line {number}." for number in range(20))
    transcript = Transcript(Console(file=io.StringIO(), width=80), AgentConfig(), shows_answers=True)
    for event in (TextDelta(answer), Notice("The cache is not working."), Finished("answered", answer)):
        transcript.add_event(event)
    assert [row.plain for row in transcript.finished if row.plain.startswith("Line")] == answer.split("\n")


def build_transcript(*events, shows_answers=True, **settings):
    transcript = Transcript(Console(file=io.StringIO(), width=80), AgentConfig(**settings), shows_answers)
    for event in events:
        transcript.add_event(event)
    return transcript


def join_rows(rows):
    return "\n".join(row.plain for row in rows)


@pytest.mark.parametrize("shows_answers", [True, False])
@pytest.mark.parametrize("thinking", ["normal", "off"])
def test_a_remark_is_printed_once_and_with_thinking_off_only_before_a_question(shows_answers, thinking):
    events = TextDelta("The total is wrong."), ToolStarted("run_command", "git commit")
    transcript = build_transcript(*events, shows_answers=shows_answers, thinking=thinking)
    assert bool(transcript.finished) == (thinking == "normal")
    transcript.flush_before_question()
    transcript.flush_before_question()
    assert join_rows(transcript.finished) == "The total is wrong."


def test_a_running_command_shows_its_last_lines_as_text():
    output = "".join(f"line {number}\n" for number in range(50)) + "\x1b[31m10%\r99%\x07"
    transcript = build_transcript(
        ToolStarted("run_command", "make"), OutputDelta(output[:30]), OutputDelta(output[30:])
    )
    assert join_rows(transcript.render_pending()).split("\n")[-2:] == ["  line 49", "  99%\\x07"]
    assert len(transcript.render_pending()) == LAST_LINES
    transcript.add_event(ToolFinished("run_command", "make", True, output))
    assert not transcript.render_pending()
    assert "line 49" not in join_rows(transcript.finished)


def test_a_successful_command_leaves_its_last_line_and_a_todo_list_all_of_its_items():
    transcript = build_transcript(
        ToolFinished("run_command", "pytest", True, "....\n4 passed\n[koda: a note]"),
        ToolFinished("todo_write", "", True, "Saved.", "[x] read\n[ ] edit"),
    )
    assert join_rows(transcript.finished) == "✓ run_command pytest\n  4 passed\n✓ todo_write\n  [x] read\n  [ ] edit"


def test_a_long_subject_does_not_push_the_outcome_off_the_line():
    (row,) = build_transcript(ToolFinished("check", "pytest " * 30, True, "", "180 passed")).finished
    assert row.plain.endswith("… · 180 passed")


CONTENT = 'a = "\\n"\nconfig = {"path": "other"}\nc = 3'


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"path": "shop/a.py", "content": CONTENT}),
        json.dumps({"name": "write_file", "arguments": {"content": CONTENT, "file_path": "shop/a.py"}}),
        f"<function=write_file>\n<parameter=path>\nshop/a.py\n</parameter>\n<parameter=content>\n{CONTENT}",
        f"write_file<arg_key>path</arg_key><arg_value>shop/a.py</arg_value><arg_key>content</arg_key><arg_value>{CONTENT}",
        f'call:write_file{{path:<|"|>shop/a.py<|"|>,content:<|"|>{CONTENT}',
    ],
)
def test_a_file_being_written_shows_its_path_and_line_count(text, chunk_size):
    transcript = build_transcript(*map(CallDelta, split_chunks(text, chunk_size)))
    assert transcript.format_activity(80).split(" · ")[:2] == ["Writing shop/a.py", "3 lines"]


def test_a_diff_has_line_numbers_even_where_its_lines_resemble_headers():
    diff = (
        "--- a.sql\n+++ a.sql\n@@ -9,3 +19,3 @@\n one\n--- two\n+++ 2\n three\n--- b\n+++ /dev/null\n@@ -1 +0,0 @@\n-b"
    )
    assert join_rows(render_diff(diff)).split("\n") == [
        *("+++ a.sql", "@@ -9,3 +19,3 @@", " 19  one", " 10 --- two", " 20 +++ 2", " 21  three"),
        *("--- b", "+++ /dev/null", "@@ -1 +0,0 @@", "  1 -b"),
    ]


def test_a_failed_command_leaves_its_last_lines():
    transcript = build_transcript(
        ToolFinished("run_command", "make", False, "a.c:3: error: no\n[koda: exit 2]", "exit 2")
    )
    assert join_rows(transcript.finished) == "✗ run_command make · exit 2\n  a.c:3: error: no"


@pytest.mark.parametrize("lines", [1, 20])
@pytest.mark.parametrize("between", [(), (Waiting("reading"),), (ToolStarted("run_command", "make"),)])
def test_an_answer_and_what_koda_adds_to_it_are_each_printed_once(lines, between):
    answer = "\n".join(f"Line {number}." for number in range(lines))
    shown = join_rows(
        build_transcript(TextDelta(answer), *between, Finished("answered", f"{answer}\n\n(A share.)")).finished
    )
    assert shown.count(answer) == 1
    assert shown.count("(A share.)") == 1
