"""The content of an HTML page as Markdown."""

import textwrap
import warnings
from typing import Any

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from koda.store.catalog import wrap_in_code_fence
from koda.text import compile_lazily, format_marker

_BOILERPLATE = "script, style, template, svg, nav, [role=navigation], [role=search], body > footer, a.headerlink"
_LANGUAGE = compile_lazily(r"\b(?:language|lang|highlight(?:-source)?)-(?!default|none)([\w+#-]+)")


class _Converter(MarkdownConverter):
    def convert_a(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        """Convert a link without its title, and drop links within the page: both cost tokens and add nothing."""
        target = str(el.get("href") or "")
        if "_noformat" in parent_tags or not text.strip() or not target or target.startswith(("#", "data:")):
            return text
        return f"[{text.strip()}]({target})"

    def convert_img(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        source, description = str(el.get("src") or ""), el.get("alt")
        if not description:
            return ""
        return f"![{description}]({'' if source.startswith('data:') else source})"

    def convert_pre(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        code = text.strip("\n").rstrip()
        return f"\n\n{wrap_in_code_fence(code, _detect_language(el))}\n\n" if code else ""

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        """The library counts the items before each one, which takes minutes in a long list."""
        bullet = f"{el['value']}. " if el.has_attr("value") else "- "
        item = textwrap.indent(text.strip(), " " * len(bullet)).lstrip()
        return f"{bullet}{item}\n" if item else ""

    def convert_br(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return (" " if "_inline" in parent_tags else "\n") + text


def _detect_language(block: Tag) -> str:
    elements = [block.find("code"), block, *block.find_parents(limit=2)]
    classes = " ".join(
        name for element in elements if isinstance(element, Tag) for name in element.get_attribute_list("class")
    )
    match = _LANGUAGE.search(classes)
    return match[1] if match else ""


def convert_to_markdown(html: bytes, charset: str | None) -> str:
    with warnings.catch_warnings(action="ignore"):  # about markup that looks like XML or a file name
        document = BeautifulSoup(html, "lxml", from_encoding=charset)
    for element in document.select(_BOILERPLATE):
        element.extract()
    for numbered in document.find_all("ol"):
        start = str(numbered.get("start"))
        for number, item in enumerate(numbered.find_all("li", recursive=False), int(start) if start.isdecimal() else 1):
            item["value"] = str(number)
    content: Any = document.select_one("main, [role=main]") or document
    converter = _Converter(heading_style="ATX", escape_underscores=False, escape_asterisks=False)
    try:
        return str(converter.convert_soup(content)).replace("\r\n", "\n").strip()
    except RecursionError:
        notice = format_marker("the page is nested too deeply for Markdown; this is its text")
        return "\n".join([notice, *content.stripped_strings])
