"""Draws the README's picture from a real conversation: python -m benchmarks.picture --base-url URL --model NAME"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT, Console
from rich.style import Style
from rich.text import Text

from tests.support.terminal import Terminal

ROOT = Path(__file__).parent.parent
WITHOUT_WEB_FONTS = re.sub(r"@font-face \{\{.*?\}\}", "", CONSOLE_SVG_FORMAT, flags=re.DOTALL)
REQUEST = "In prices.py, small orders should pay the shipping fee on top. Fix it."


def convert_color(name):
    name = name.replace("brown", "yellow").replace("bright", "bright_")
    return None if name == "default" else name if not name.isalnum() or name.isalpha() else f"#{name}"


def run_conversation(terminal):
    terminal.enter_line(REQUEST)
    terminal.wait_for("yes / always / no", seconds=600)
    terminal.press_keys("always\r")
    terminal.wait_for("cached", seconds=600)
    terminal.wait_for_prompt()


with tempfile.TemporaryDirectory() as temporary_directory:
    os.environ.update(HOME=temporary_directory, TERM="xterm-256color", PYTHONPATH=str(ROOT))
    terminal = Terminal(
        sys.argv[1:], shutil.copytree(ROOT / "examples/shop", Path(temporary_directory, "shop")), rows=40
    )
    run_conversation(terminal)
    terminal.close()
console = Console(record=True, width=80)
for number in range(40):
    cells = (terminal.screen.buffer[number][column] for column in range(80))
    line = Text.assemble(
        *((cell.data, Style(color=convert_color(cell.fg), bold=cell.bold, reverse=cell.reverse)) for cell in cells)
    )
    if line.plain.strip():
        console.print(line)
console.save_svg(str(ROOT / "docs/conversation.svg"), title="koda", code_format=WITHOUT_WEB_FONTS)
