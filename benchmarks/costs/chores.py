"""The main job: one long turn of reading, editing and checking ten modules of the standard library."""

import shutil
import sysconfig
from pathlib import Path

from benchmarks.costs.job import RULE, Job, find_unique_lines
from benchmarks.costs.model import Read, Shell

MODULES = ("fnmatch", "shlex", "bisect", "textwrap", "colorsys", "queue", "sched", "string", "netrc", "copy")
CHECK = """\
import random, re, sys
name = sys.argv[1].removesuffix(".py")
words = sorted(set(re.findall(r"[a-z]{4,9}", open(sys.argv[1]).read())))
pick = random.Random(name).sample
for case in range(400):
    print(f"test_{'_'.join(pick(words, 3))} PASSED [{case // 4:3}%]")
print(f"verdict for {name}: ok")
"""


def copy_modules(root):
    library = Path(sysconfig.get_path("stdlib"))
    return [Path(shutil.copy(library / f"{module}.py", root / f"lib_{module}.py")) for module in MODULES]


class Chores(Job):
    request = f"Review each lib_*.py file, mark the line that needs care, and run check.py on it. {RULE}"
    check = CHECK
    modules_back = 1

    def __init__(self, root):
        super().__init__(root)
        self.paths = copy_modules(root)
        (root / "check.py").write_text(self.check)

    def generate_actions(self):
        """Even modules are read whole, odd ones around a search hit; each looks back at an earlier one."""
        earlier = []
        for index, path in enumerate(self.paths):
            unique_lines = find_unique_lines(path)
            number = sorted(unique_lines)[len(unique_lines) * 2 // 3]
            line = unique_lines[number]
            nearby = Read(path, max(1, number - 10), 20)
            if index % 2:
                yield Shell(f"grep -n 'def ' {path.name}")
                prompt = yield from self.read_all_lines(path, max(1, number - 30), 60)
            else:
                prompt = yield from self.read_all_lines(path)
            yield from self.ensure_in_prompt(line, prompt, nearby)
            yield self.record_edit(path, line, f"{line}  # take care")
            prompt = yield from self.run_command(f"python3 check.py {path.name}", f"verdict for {path.stem}")
            if index >= self.modules_back:
                text, fetch = earlier[-self.modules_back]
                yield from self.ensure_in_prompt(text, prompt, fetch)
            neighbour = min((n for n in unique_lines if n != number), key=lambda n: abs(n - number))
            earlier.append((unique_lines[neighbour], Read(path, max(1, neighbour - 10), 20)))


class QuietChores(Chores):
    check = CHECK.replace("range(400)", "range(3)")


class LookBack(Chores):
    modules_back = 3  # about ten steps
