import codecs
import random

import pytest

# The file's name, its first line, its codec, its BOM, the charset in .editorconfig, and letters that it can hold.
DECLARATIONS = [
    ("a.txt", "", "utf-8", b"", "", "é日😀"),
    ("a.txt", "", "utf-8", codecs.BOM_UTF8, "latin1", "é日"),
    ("a.txt", "", "utf-16-le", codecs.BOM_UTF16_LE, "", "é日😀ਊ"),
    ("a.txt", "", "utf-16-be", codecs.BOM_UTF16_BE, "", "é日😀"),
    ("a.txt", "", "utf-32-le", codecs.BOM_UTF32_LE, "", "é😀"),
    ("a.txt", "", "utf-32-be", codecs.BOM_UTF32_BE, "", "é😀"),
    ("a.txt", "", "latin-1", b"", "latin1", "üß\x85"),
    ("a.txt", "", "utf-16-le", b"", "utf-16le", "é日"),
    ("a.py", "# -*- coding: latin-1 -*-", "latin-1", b"", "", "üß"),
    ("a.py", "# vim: set fileencoding=cp1251 :", "cp1251", b"", "utf-8", "Жя"),
    ("a.rb", "# encoding: Shift_JIS", "shift_jis", b"", "", "表ソ"),
    ("a.el", ";; -*- mode: lisp; coding: gbk-dos -*-", "gbk", b"", "", "中文"),
    ("a.xml", '<?xml version="1.0" encoding="windows-1252"?>', "cp1252", b"", "", "€ü"),
    ("a.css", '@charset "iso-8859-15";', "iso-8859-15", b"", "", "€ü"),
]


@pytest.mark.parametrize(("name", "declaration", "codec", "bom", "charset", "letters"), DECLARATIONS)
def test_accepted_edit_leaves_every_byte_outside_its_match(
    execute, project, name, declaration, codec, bom, charset, letters
):
    (project / ".editorconfig").write_text(f"root = true\n[a.*]\ncharset = {charset or 'unset'}\n")
    rng = random.Random(f"{name}{codec}")
    for line_endings in (["\n"], ["\r\n"], ["\n", "\r\n"]) * 4:
        lines = [
            f"#<{number}>{rng.choice(['', ' ', *letters])};{rng.choice(line_endings)}"
            for number in range(rng.randint(1, 8))
        ]
        lines[-1] = rng.choice([lines[-1], lines[-1].rstrip("\r\n")])
        first = rng.randrange(len(lines))
        match = "".join(lines[first : rng.randint(first + 1, len(lines))]).rstrip("\r\n")
        head, tail = (declaration + line_endings[0] + "".join(lines)).split(match)
        head, tail = bom + head.encode(codec), tail.encode(codec)
        (project / name).write_bytes(head + match.encode(codec) + tail)
        old = match.replace("\r\n", "\n")
        assert old in execute("read_file", path=name).text
        new = rng.choice([f"{old}\n#{letters}", f"#{letters}\n{old}", f"#{letters}", ""])
        assert not execute("edit_file", path=name, old=old, new=new).error
        after = (project / name).read_bytes()
        assert (after[: len(head)], after[len(after) - len(tail) :]) == (head, tail)
        written = after[len(head) : len(after) - len(tail)].decode(codec)
        assert written.replace("\r\n", "\n") == new
        assert len(line_endings) > 1 or written == new.replace("\n", line_endings[0])


def test_ascii_file_that_declares_latin_1_gets_latin_1(execute, project):
    (path := project / "a.py").write_bytes(b"# coding: latin-1\nword = 'Bye'\n")
    assert "+word = 'Tschüß'" in execute("edit_file", path="a.py", old="Bye", new="Tschüß").diff
    assert path.read_bytes() == b"# coding: latin-1\nword = 'Tsch\xfc\xdf'\n"
    assert "iso8859-1, which has no € (U+20AC)" in execute("edit_file", path="a.py", old="Tschüß", new="€").text


def test_changed_coding_line_converts_the_file(execute, project):
    (path := project / "a.py").write_bytes(b"# coding: latin-1\nword = '\xfc'\n")
    assert "now in utf-8" in execute("edit_file", path="a.py", old="latin-1", new="utf-8").text
    assert path.read_bytes() == "# coding: utf-8\nword = 'ü'\n".encode()


@pytest.mark.parametrize(
    ("charset", "name", "content", "expected"),
    [
        ("latin1", "a.txt", "ü", b"\xfc"),
        ("utf-8-bom", "a.cs", "// ü", codecs.BOM_UTF8 + "// ü".encode()),
        ("utf-16le", "a.rc", "ü", b"\xff\xfe\xfc\0"),
        ("utf-8", "a.py", "# coding: latin-1\n#ü", b"# coding: latin-1\n#\xfc"),
        ("utf-8", "a.md", "# Decoding: latin-1\nü", "# Decoding: latin-1\nü".encode()),
        ("utf-8", "a.py", "# coding: idna\n#ü", "# coding: idna\n#ü".encode()),
        ("utf-8", "a.py", "# coding: base64\n#ü", "# coding: base64\n#ü".encode()),
    ],
)
def test_new_file_is_written_as_it_declares(execute, project, charset, name, content, expected):
    (project / ".editorconfig").write_text(f"[*]\ncharset = {charset}\n")
    execute("write_file", path=name, content=content)
    assert (project / name).read_bytes() == expected


@pytest.mark.parametrize(
    ("data", "expected"),
    [(b"\xff\xfea\0\0\xd8", "would change other bytes"), (b"a\0b\0", "UTF-16 without a byte order mark")],
)
def test_file_that_cannot_be_decoded_is_not_edited(execute, project, data, expected):
    (project / "a.txt").write_bytes(data)
    assert expected in execute("edit_file", path="a.txt", old="a", new="c").text
    assert (project / "a.txt").read_bytes() == data
