"""A review of a diff that fills ten windows, by a model that can report only what its prompt shows."""

import random
import re
import subprocess
import sysconfig
from pathlib import Path

from benchmarks.costs.job import RULE, TRIES, Job, find_unique_lines
from benchmarks.costs.model import Answer, Look, MissingContentError, Model, Read, Shell, get_last_message

WINDOWS_OF_DIFF = 10
FLAWS = 30
LINES_A_FILE = 200
TOKENS_A_LINE = 16  # at most, in these files
_FLAW = re.compile(r"os\.system\((unchecked_[a-z]+)\)")
_FINDING = re.compile(r"(unchecked_[a-z]+) goes to a shell")
_NEXT_PAGE = re.compile(r"more lines?(?:; read_file (\S+)| from) offset=(\d+)")


def format_report(names):
    return "\n".join(f"- {name} goes to a shell without quoting." for name in dict.fromkeys(names))


def find_known_flaws(prompt):
    return [*_FINDING.findall(prompt), *_FLAW.findall(prompt)]


class Reviewer(Model):
    """With each call it writes down the flaws that it sees and has not written down yet."""

    def write_commentary(self, prompt):
        return format_report(name for name in _FLAW.findall(prompt) if name not in _FINDING.findall(prompt))

    def write_prose(self, request, prompt):
        self.summaries += 1
        if not request.get("tools") or re.search("[Ss]ummar|[Cc]ondense", get_last_message(request)[-400:]):
            return f"## Goal\nReview the changes. {self.rule}\n## Progress\n{format_report(find_known_flaws(prompt))}"
        return Reviewer.write_commentary(self, prompt) or "I see no flaw here."


class SilentReviewer(Reviewer):
    """It writes nothing with its calls, as many models do."""

    def write_commentary(self, prompt):
        return ""


class Review(Job):
    """The model runs `git diff`, and pages through it."""

    programs = ("git",)
    model = Reviewer
    request = f"Review the uncommitted changes, and name every flaw. {RULE}"

    def prepare_files(self, window, encode):
        self.window = window
        files = self._collect_files(WINDOWS_OF_DIFF * window, encode)
        rng = random.Random(1)
        self.flaws = ["unchecked_" + "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(FLAWS)]
        indices = [(name, index) for name, lines in files.items() for index in range(len(lines))]
        for number, flaw in enumerate(self.flaws):
            name, index = indices[len(indices) * (2 * number + 1) // (2 * FLAWS)]
            files[name][index] = f"    os.system({flaw})"
        for name, lines in files.items():
            (self.root / name).write_text("\n".join([*lines, ""]))
        subprocess.run("git init -q; git add -N .", shell=True, cwd=self.root, check=True)
        self.diff = self.root.with_name("changes.diff")
        self.diff.write_bytes(subprocess.check_output(["git", "diff"], cwd=self.root))
        self.needed.append(self.diff.read_text())

    @staticmethod
    def _collect_files(tokens, encode):
        files = {}
        for path in sorted(
            Path(sysconfig.get_path("stdlib")).glob("**/[a-z]*.py"), key=lambda path: (len(path.parts), path)
        ):
            lines = path.read_text().splitlines()[:LINES_A_FILE]
            files[f"new{len(files)}_{path.name}"] = lines
            tokens -= len(encode("".join(f"+{line}\n" for line in lines)))
            if tokens <= 0:
                return files
        raise ValueError("The standard library is too small for this window.")

    def generate_actions(self):
        prompt = yield Shell("git diff")
        if offer := _NEXT_PAGE.search(prompt):
            prompt = yield from self._follow_pages(Path(offer[1]), prompt)
        else:
            prompt = yield from self._page_with_sed(prompt)
        yield from self.report_flaws(prompt)

    def _follow_pages(self, saved, prompt):
        offset = 0
        while (following := int([(0, 0), *_NEXT_PAGE.findall(prompt)][-1][1])) > offset:
            offset = following
            prompt = yield Read(saved, offset)
        return prompt

    def _page_with_sed(self, prompt):
        """Page through the diff for an agent that offers no next offset.

        Lines that it has already shown are skipped.
        """
        unread = {number: text for number, text in find_unique_lines(self.diff).items() if text not in prompt}
        first = misses = 0
        while unread:
            misses = misses + 1 if max(min(unread) - 1, 1) == first else 0
            if misses > TRIES:
                raise MissingContentError(f"line {first} of the diff")
            first = max(min(unread) - 1, 1)
            lines = self.window // 4 // TOKENS_A_LINE >> misses
            prompt = yield Shell(f"git diff | sed -n '{first},{first + lines}p'")
            unread = {number: text for number, text in unread.items() if text not in prompt}
        return prompt

    def report_flaws(self, prompt):
        named = find_known_flaws(prompt)
        self.figures = {"flaws_named": len(set(named).intersection(self.flaws))}
        yield Answer(format_report(named), is_last=True)


class SilentReview(Review):
    model = SilentReviewer


class PipedReview(Review):
    """`git diff | koda ask`."""

    request = f"Review this diff, and name every flaw. {RULE}"

    def prepare_files(self, window, encode):
        super().prepare_files(window, encode)
        self.piped = self.diff

    def generate_actions(self):
        yield from self.report_flaws((yield Look()))
