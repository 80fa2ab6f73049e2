"""The attachments that are not plain files: images and web pages."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from koda.agent.session import Session
from koda.errors import UsageError
from koda.messages import Message, make_note
from koda.syntax.file_text import require_file_text
from koda.tools.files.images import MIN_TOKENS, downscale_image, is_image_data
from koda.tools.web.fetch import fetch_page, find_urls, strip_fragment, strip_trailing_punctuation

SEARCHED_CHARACTERS = 100_000


def decode_content(name: str, data: bytes, path: Path | None = None) -> str | bytes:
    if is_image_data(data):
        return data
    return require_file_text(path or name, name, data).removesuffix("\n")


def fetch_attached_pages(session: Session, prompt: str) -> dict[str, str | bytes]:
    """Fetch the pages named after an @. The model may fetch any other URL in `prompt` without approval."""
    context = session.tool_context
    pages: dict[str, str | bytes] = {}
    for match in find_urls(prompt[:SEARCHED_CHARACTERS]):
        url = strip_fragment(strip_trailing_punctuation(match[0]))
        context.approvals.typed_urls.add(url)
        if prompt.endswith("@", 0, match.start()) and url not in pages:
            pages[url] = decode_content(url, fetch_page(url, context, refresh=True).read_bytes())
    return pages


def build_image_notes(session: Session, images: Mapping[str, bytes]) -> list[Message]:
    """Raise UsageError if the model does not support images, or if `images` do not all fit."""
    budget = session.budget
    token_budget = max(min(budget.output_tokens, budget.conversation_tokens // 2), MIN_TOKENS)
    max_count = max(budget.conversation_tokens // 2 // MIN_TOKENS, 1)
    if len(images) > max_count and session.tool_context.supports_images():
        raise UsageError(f"{len(images)} images do not fit this window. Attach at most {max_count} at a time.")
    notes = []
    for name, data in images.items():
        image, size = downscale_image(name, data, session.tool_context, token_budget // len(images))
        notes.append(replace(make_note(f"the image {name}, {size}"), images=(image,)))
    return notes
