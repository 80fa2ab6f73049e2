"""The manual's reference tables, checked against the program. To rewrite them: python -m tests.test_docs"""

import re
from pathlib import Path

import pytest
from typer.main import get_command

from koda import AgentConfig, events
from koda.backends.servers.hosted import PROVIDERS
from koda.cli import app
from koda.settings import FIELDS, USER_ONLY, describe_setting, format_setting_value
from koda.ui.commands import COMMANDS
from koda.ui.failures import EXIT_CODES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def format_table(header, rows):
    lines = (header, ["---"] * len(header), *rows)
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def build_tables():
    programs, flags = get_command(app).commands, {}
    for name, program in programs.items():
        for option in program.params:
            if option.opts[0].startswith("-"):
                flags.setdefault((f"`{', '.join(option.opts)}`", option.help), []).append(name)
    defaults = {key: format_setting_value(AgentConfig(), key) for key in FIELDS}
    return {
        "programs": format_table(
            ("Command", "What it does"), [(f"`koda {name}`", entry.help) for name, entry in programs.items()]
        ),
        "flags": format_table(
            ("Flag", "What it does", "On"), [(*flag, ", ".join(names)) for flag, names in flags.items()]
        ),
        "commands": format_table(
            ("Command", "What it does"),
            [(f"`{f':{name} {entry.usage}'.strip()}`", entry.summary) for name, entry in COMMANDS.items()],
        ),
        "settings": format_table(
            ("Key", "Default", "Meaning"),
            [
                (f"`{key}`" + " †" * (key in USER_ONLY), value and f"`{value}`", describe_setting(key))
                for key, value in defaults.items()
            ],
        ),
        "providers": format_table(
            ("`--provider`", "Key"),
            [(f"`{name}`", " or ".join(f"`{key}`" for key in row.variables)) for name, row in PROVIDERS.items()],
        ),
    }


def refresh_tables(text):
    return re.sub(r"(<!-- table: (\w+) -->\n)(?:\|.*\n)*", lambda match: match[1] + build_tables()[match[2]], text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_are_current_and_links_resolve(page):
    assert page.read_text() == refresh_tables(page.read_text())
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()


def test_every_table_exit_code_and_event_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    assert all(f"<!-- table: {name} -->" in manual for name in build_tables())
    assert all(f"| {code} |" in manual for code in EXIT_CODES.values())
    assert all(f"`{event.__name__}`" in manual for event in events.Event.__subclasses__())


if __name__ == "__main__":
    for entry in PAGES:
        entry.write_text(refresh_tables(entry.read_text()))
