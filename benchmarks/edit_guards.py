"""False alarms of the syntax check and the elision guard: python -m benchmarks.edit_guards GIT_DIRECTORY...

Each sampled file at HEAD is checked as a new file, rewritten with one line added, and damaged by the removal of a
closing bracket. The changes of recent commits, which people wrote, are run through both checks too.
"""

import random
import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from koda.editing.elisions import find_elision
from koda.syntax.file_text import decode_file
from koda.syntax.grammars import get_grammar, parse_source
from koda.syntax.validation import find_new_syntax_error

FILES_PER_PROJECT = 150
DAMAGED_PER_PROJECT = 15
COMMITS_PER_PROJECT = 200
MAX_BYTES = 200_000


def run_git(directory, *arguments):
    return subprocess.run(["git", "-C", directory, *arguments], capture_output=True).stdout


def read_blob(directory, name, blob):
    data = run_git(directory, "cat-file", "blob", blob)
    return decode_file(name, data) if 0 < len(data) <= MAX_BYTES else None


def check_files(directory, root, counts):
    rng = random.Random(1)
    entries = re.findall(r"100\d+ blob (\w+)\t(.*)", run_git(directory, "ls-tree", "-r", "HEAD").decode())
    entries = [(blob, name) for blob, name in entries if get_grammar(name)]
    for index, (blob, name) in enumerate(rng.sample(entries, min(FILES_PER_PROJECT, len(entries)))):
        if not (text := read_blob(directory, name, blob)):
            continue
        grammar = get_grammar(name)
        row = counts[grammar.module]
        row["files"] += 1
        row["grammar errors"] += parse_source(grammar, text.encode()).has_error
        findings = {
            "syntax reports": find_new_syntax_error(name, None, text, root),
            "without compilers": find_new_syntax_error(name, None, text),
            "elisions": find_elision(name, text, text) or find_elision(name, text, f"{text}\nadded_line\n"),
        }
        record_findings(findings, f"{directory}: {name}", row)
        if index < DAMAGED_PER_PROJECT and (ends := list(re.finditer(r"(?m)^[^#/*\"'\n]*[)}](?=[;:]?$)", text))):
            offset = rng.choice(ends).end()
            row["damaged"] += 1
            row["damage found"] += bool(find_new_syntax_error(name, text, text[: offset - 1] + text[offset:], root))


def check_commits(directory, root, counts):
    log = run_git(directory, "log", "--raw", "--no-abbrev", "--no-renames", "--format=", f"-{COMMITS_PER_PROJECT}")
    changes = re.findall(r"(?m)^:100\d+ 100\d+ (\w+) (\w+) M\t(.*)", log.decode())
    for old_blob, new_blob, name in [change for change in changes if get_grammar(change[2])][:FILES_PER_PROJECT]:
        before, after = (read_blob(directory, name, blob) for blob in (old_blob, new_blob))
        if before and after:
            row = counts[get_grammar(name).module]
            row["changes"] += 1
            findings = {
                "change syntax reports": find_new_syntax_error(name, before, after, root),
                "change elisions": find_elision(name, before, after),
            }
            record_findings(findings, f"{directory}: {name} at {new_blob[:8]}", row)


def record_findings(findings, location, row):
    for kind, finding in findings.items():
        row[kind] += bool(finding)
        if finding:
            print(f"{kind}: {location}: {finding}", flush=True)


def main():
    counts = defaultdict(Counter)
    with TemporaryDirectory() as root:
        for directory in sys.argv[1:]:
            check_files(directory, Path(root), counts)
            check_commits(directory, Path(root), counts)
    for language, row in [*sorted(counts.items()), ("total", sum(counts.values(), Counter()))]:
        print(f"{language}: {', '.join(f'{number} {kind}' for kind, number in row.items())}")


if __name__ == "__main__":
    main()
