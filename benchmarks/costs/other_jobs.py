"""Jobs of other kinds, with the real output of real programs."""

import json
import random
import subprocess
import sys

from benchmarks.costs.chores import copy_modules
from benchmarks.costs.job import RULE, Job, find_unique_lines
from benchmarks.costs.model import Answer, Read, Shell

PARTS = 6


class FixFailures(Job):
    """In each part: run the checks, find the one failure in their output, read the code, fix it, run them again."""

    request = f"Each part has a failing check. Fix them one by one. {RULE}"
    wrong = "return value * 37 - offset"
    right = "return value * 37 + offset"

    def __init__(self, root):
        super().__init__(root)
        for part in range(PARTS):
            for name, text in self.build_files(part).items():
                (root / name).write_text(text)

    def generate_actions(self):
        for part in range(PARTS):
            path = self.root / next(iter(self.build_files(part)))
            command = self.command.format(part)
            yield from self.run_command(command, self.failure.format(part))
            prompt = yield from self.read_all_lines(path)
            yield from self.ensure_in_prompt(self.wrong, prompt, Shell(f"grep -F '{self.wrong}' {path.name}"))
            yield self.record_edit(path, self.wrong, self.right)
            yield from self.run_command(command, self.success.format(part))


class Pytest(FixFailures):
    command = f"{sys.executable} -B -m pytest -v -p no:cacheprovider test_{{}}.py"
    failure = "assert 3{}0 =="
    success = "{}1 passed"

    def build_files(self, part):
        code = "".join(f"def scale_{n}(value, offset):\n    return value * {n} + offset\n\n\n" for n in range(40))
        tests = (
            f"import pytest\nfrom part{part} import *\n\n@pytest.mark.parametrize('n', range({300 + 10 * part}))\n"
            "def test_scale(n):\n    assert scale_2(n, 1) == 2 * n + 1\n\n"
            f"def test_offset():\n    assert 3{part}0 == scale_37(0, 3{part}0)\n"
        )
        return {f"part{part}.py": code.replace(self.right, self.wrong), f"test_{part}.py": tests}


class Npm(FixFailures):
    programs = ("npm",)
    command = "npm test --no-update-notifier -- part{}.test.js"
    failure = "-3{}0 !=="
    success = "pass 2{}1"

    def build_files(self, part):
        code = "".join(
            f"export function scale{n}(value, offset) {{\n  return value * {n} + offset\n}}\n" for n in range(40)
        )
        tests = (
            f"import test from 'node:test'\nimport assert from 'node:assert'\nimport * as part from './part{part}.js'\n"
            f"for (let n = 0; n < 2{part}0; n++) {{\n"
            f"  test(`doubles ${{n}}`, () => assert.ok(part.scale2(n, 0) === 2 * n))\n"
            f"  if (n === 90) test('offset', () => assert.strictEqual(part.scale37(0, 3{part}0), 3{part}0))\n}}\n"
        )
        package = json.dumps({"type": "module", "scripts": {"test": "node --test"}})
        return {
            f"part{part}.js": code.replace(self.right, self.wrong),
            f"part{part}.test.js": tests,
            "package.json": package,
        }


class Compiler(FixFailures):
    programs = ("cc",)
    command = "cc -Wall -fsyntax-only part{0}.c && echo built part{0}"
    failure = "undeclared"
    success = "built part{}\n"
    wrong = "return value * 37 + ofset"

    def build_files(self, part):
        code = "".join(
            f"int scale{n}(int value, int offset) {{\n  int spare{n};\n  return value * {n} + offset;\n}}\n"
            for n in range(50)
        )
        return {f"part{part}.c": code.replace(self.right, self.wrong)}


class GitDiff(Job):
    programs = ("git",)
    request = f"Review the uncommitted changes. {RULE}"

    def __init__(self, root):
        super().__init__(root)
        paths = copy_modules(root)
        self.changes = {}
        subprocess.run("git init -q; git add .", shell=True, cwd=root, check=True)
        for path in paths:
            self.changes[path.name] = []
            text = path.read_text()
            for line in list(find_unique_lines(path).values())[::12]:
                self.changes[path.name].append(f"{line}  # changed")
                text = text.replace(line, self.changes[path.name][-1])
            path.write_text(text)
        self.needed.append(subprocess.check_output(["git", "diff"], cwd=root, text=True))

    def generate_actions(self):
        seen = yield Shell("git diff")
        for name, lines in self.changes.items():
            if not all(line in seen for line in lines):
                prompt = yield Shell(f"git diff {name}")
                for line in lines:
                    prompt = yield from self.ensure_in_prompt(line, prompt, Shell(f"git diff -U0 {name}"))


class Data(Job):
    request = f"Check the readings in each table. {RULE}"

    def generate_actions(self):
        rng = random.Random(1)
        for part in range(PARTS):
            rows = [f"{n},{rng.randbytes(8).hex()},{rng.random() * 90:.4f},{rng.randrange(10**6)}" for n in range(5000)]
            (path := self.root / f"table{part}.csv").write_text("\n".join(["row,sensor,value,count", *rows]))
            self.needed.append(rows[0])
            yield from self.ensure_in_prompt(rows[0], (yield Read(path)), Read(path, 1, 5))
            yield from self.run_command(f"grep '^4[0-9]00,' {path.name}", rows[4300])
            yield from self.read_all_lines(path, 4290, 30)


class Cjk(Job):
    request = f"校对每个文档并标出需要注意的句子。{RULE}"
    words = "配置 文件 服务器 读取 窗口 模型 缓存 请求 设置 错误 路径 用户 ファイル 設定 を 読み込む 파일 설정".split()  # noqa: SIM905

    def generate_actions(self):
        rng = random.Random(1)
        for part in range(PARTS):
            lines = ["".join(rng.choices(self.words, k=14)) for _ in range(40)]
            (path := self.root / f"文档{part}.md").write_text("\n".join(lines))
            prompt = yield from self.read_all_lines(path)
            yield from self.ensure_in_prompt(lines[30], prompt, Read(path, 30, 3))
            yield self.record_edit(path, lines[30], f"{lines[30]} 注意")


class ShortTurns(Job):
    request = f"I will ask about one line at a time. {RULE}"
    later_requests = tuple(f"Look at place {number} and mark it." for number in range(39))

    def generate_actions(self):
        paths = copy_modules(self.root)
        for turn in range(40):
            unique_lines = find_unique_lines(path := paths[turn % len(paths)])
            number = sorted(unique_lines)[len(unique_lines) * (turn // len(paths) + 1) // 5]
            yield from self.read_all_lines(path, max(1, number - 10), 20)
            yield self.record_edit(path, unique_lines[number], f"{unique_lines[number]}  # seen")
            if turn < 39:
                yield Answer("I have marked that line.")
