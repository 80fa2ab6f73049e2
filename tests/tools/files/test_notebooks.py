import json

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

IMAGE = "iVBORw0KGgo" * 500
PLOT = new_output("display_data", {"image/png": IMAGE, "text/plain": "<Figure>"})
LOG = new_output("stream", text="total 3\nsecond line\n")
ERROR = new_output("error", ename="KeyError", evalue="'größe'", traceback=["\x1b[31m..."])


@pytest.fixture
def path(project):
    cells = [
        new_markdown_cell("# Report", attachments={"a.png": {"image/png": IMAGE}}),
        new_code_cell("%matplotlib inline\ndef total(rows):\n    return sum(rows)", metadata={"tags": ["setup"]}),
        new_code_cell("plot(data)", outputs=[LOG, PLOT, ERROR], execution_count=7),
    ]
    nbformat.write(new_notebook(cells=cells, metadata={"custom": {"ratio": 0.5}}), path := project / "a.ipynb")
    return path


def read_cells(path):
    nbformat.validate(notebook := json.loads(path.read_bytes()))
    assert notebook == json.loads(path.read_bytes())  # `validate` would add missing ids
    return nbformat.read(path, 4).cells


def test_notebook_is_read_as_cells(execute, path):
    assert execute("read_file", path="a.ipynb").text.split("\n")[1:] == [
        "[koda: cell 1, markdown]",
        "# Report",
        "[koda: cell 2, code]",
        "%matplotlib inline",
        "def total(rows):",
        "    return sum(rows)",
        "[koda: cell 3, code]",
        "plot(data)",
        "[koda: output: total 3 second line (2 lines)]",
        "[koda: output: <Figure> (image/png left out)]",
        "[koda: output: KeyError: 'größe']",
    ]


def test_notebook_is_outlined_and_searched_by_its_source(execute, path):
    assert execute("read_file", path="a.ipynb", symbol="total").text.startswith(
        "def total(rows):\n    return sum(rows)"
    )
    assert "a.ipynb: total" in execute("read_file", path=".").text
    assert "7 in total: return sum(rows)" in execute("search", pattern="sum.rows").text


def test_edit_changes_only_the_source_lines_of_its_cell(execute, path):
    before = path.read_text()
    result = execute("edit_file", path="a.ipynb", old="plot(data)", new='data = load("a")\nplot(data)')
    assert path.read_text() == before.replace('"plot(data)"', '"data = load(\\"a\\")\\n",\n    "plot(data)"')
    assert result.text == "Changed a.ipynb. The outputs of cell 3 are from before this edit."
    assert '+data = load("a")' in result.diff


@pytest.mark.parametrize(
    "layout", [{"indent": 2}, {"indent": "\t", "ensure_ascii": False}, {"separators": (",", ":")}, {}]
)
def test_edit_keeps_the_json_layout(execute, path, layout):
    before = json.dumps(json.loads(path.read_bytes()), **layout).replace("\n", "\r\n").encode()
    path.write_bytes(before)
    execute("edit_file", path="a.ipynb", old="sum", new="max")
    assert path.read_bytes() == before.replace(b"sum(rows)", b"max(rows)")


def test_markers_and_outputs_never_match(execute, path):
    assert execute("edit_file", path="a.ipynb", old="total", new="add", all=True).text.endswith("Replaced 1 match.")
    assert execute("edit_file", path="a.ipynb", old="cell", new="x").error
    assert execute("edit_file", path="a.ipynb", old="sum(rows)\n", new="1").error


def test_definition_in_a_cell_is_replaced_by_symbol(execute, path):
    result = execute("edit_file", path="a.ipynb", symbol="total", new="def total(rows):\n    return 0")
    assert read_cells(path)[1].source == "%matplotlib inline\ndef total(rows):\n    return 0"
    assert result.metadata.symbols == ("total",)


@pytest.mark.parametrize("marker", ["[koda: new code cell]", "[koda: cell 3, code]", "[koda: cell 9, code]"])
def test_added_cell_leaves_the_others_unchanged(execute, path, marker):
    before = read_cells(path)
    execute("edit_file", path="a.ipynb", old="return sum(rows)", new=f"return sum(rows)\n\n{marker}\ndata = [1]\n")
    first, second, added, third = read_cells(path)
    assert ([first, second, third], added.source, added.outputs) == (before, "data = [1]", [])


def test_cell_is_removed_with_its_marker(execute, path):
    before = read_cells(path)
    assert "Removed cell 3" in execute("edit_file", path="a.ipynb", old="[koda: cell 3, code]\nplot(data)", new="").text
    assert read_cells(path) == before[:2]


@pytest.mark.parametrize("is_json", [False, True])
def test_overwrite_keeps_what_the_model_has_not_seen(run_tool, path, is_json):
    before = path.read_text()
    content = run_tool("read_file", path="a.ipynb").text
    if is_json:
        cells = [{"cell_type": cell.cell_type, "source": cell.source} for cell in read_cells(path)]
        content = json.dumps({"cells": cells})
    assert run_tool("write_file", path="a.ipynb", content=content.replace("sum(", "max(")).ok
    assert path.read_text() == before.replace("sum(", "max(")
    assert "merge the cells" in run_tool("write_file", path="a.ipynb", content="print(1)").text


@pytest.mark.parametrize(
    "content",
    [
        "print(1)\n",
        "[koda: new markdown cell]\n# A\n[koda: new code cell]\nprint(1)",
        '{"cells": [{"cell_type": "code", "source": ["print(1)"]}]}',
    ],
)
def test_new_notebook_is_valid(execute, project, content):
    execute("write_file", path="b.ipynb", content=content)
    assert read_cells(project / "b.ipynb")[-1].source == "print(1)"


@pytest.mark.parametrize(
    "content", ['{"cells": [', '{"cells": [{"cell_type": "code", "source": "", "outputs": [{}]}]}', '{"a": 1}']
)
def test_invalid_notebook_is_not_written(execute, project, content):
    assert "Not written" in execute("write_file", path="b.ipynb", content=content).text
    assert not (project / "b.ipynb").exists()


def test_syntax_error_in_a_cell_is_reported(execute, path):
    assert "broke" not in execute("edit_file", path="a.ipynb", old="plot(data)", new="await plot(data)").text
    assert "at line 9: await plot(data" in execute("edit_file", path="a.ipynb", old="(data)", new="(data").text


def test_damaged_notebook_can_be_repaired_as_text(execute, path):
    before = path.read_text()
    path.write_text(f"<<<<<<< HEAD\n{before}")
    execute("edit_file", path="a.ipynb", old="<<<<<<< HEAD\n", new="")
    assert path.read_text() == before


def test_cell_keeps_its_line_endings(execute, project):
    nbformat.write(new_notebook(cells=[new_code_cell("a = 1\r\nb = 2")]), path := project / "b.ipynb")
    execute("edit_file", path="b.ipynb", old="b = 2", new="b = 3\n[koda: new code cell]\nc = 4")
    assert [cell.source for cell in read_cells(path)] == ["a = 1\r\nb = 3", "c = 4"]


@pytest.mark.parametrize("version", [(3, 0), (4, 2)])
def test_older_formats_stay_valid(execute, project, version):
    cell = {"cell_type": "code", "metadata": {}, "outputs": []}
    notebook = {"metadata": {}, "nbformat": version[0], "nbformat_minor": version[1]}
    if version[0] == 3:
        notebook["worksheets"] = [{"cells": [cell | {"input": "a = 1", "language": "python"}], "metadata": {}}]
    else:
        notebook["cells"] = [cell | {"source": "a = 1", "execution_count": None}]
    (path := project / "b.ipynb").write_text(json.dumps(notebook))
    execute("edit_file", path="b.ipynb", old="a = 1", new="a = 2\n[koda: new markdown cell]\nText")
    assert [cell.source for cell in read_cells(path)] == ["a = 2", "Text"]
