"""Converts a server's response to a tool result within the output limit."""

import base64
import json
from typing import TYPE_CHECKING

from koda.errors import UsageError
from koda.messages import Image, ResultMetadata
from koda.text import format_count, format_marker, replace_surrogates, truncate_to_line
from koda.tools.base import OutputLimit, Result
from koda.tools.context import ToolContext
from koda.tools.files.images import MIN_TOKENS, downscale_image
from koda.tools.output.pagination import paginate_text

if TYPE_CHECKING:
    from mcp.types import CallToolResult


def build_text_result(
    text: str, metadata: ResultMetadata, summary: str, context: ToolContext, output_limit: OutputLimit
) -> Result:
    shown, saved = paginate_text(replace_surrogates(text), output_limit, context.artifacts)
    return Result(shown, metadata._replace(saved=saved), summary)


def convert_result(answer: "CallToolResult", subject: str, context: ToolContext, output_limit: OutputLimit) -> Result:
    texts: list[str] = []
    images: list[Image] = []
    image_tokens = output_limit.tokens * 2 // 3  # for the images; the text needs some too
    for block in answer.content:
        if block.type == "text":
            texts.append(block.text)
        elif block.type == "resource_link":
            texts.append(f"{block.name}: {block.uri}")
        elif block.type == "resource" and hasattr(block.resource, "text"):
            texts.append(block.resource.text)
        elif block.type == "image" and (image_tokens >= MIN_TOKENS or not images):
            try:
                image, size = downscale_image("This", base64.b64decode(block.data), context, image_tokens)
            except (UsageError, ValueError) as error:
                texts.append(format_marker(f"left out: {error}"))
            else:
                texts.append(format_marker(f"an image, {size}"))
                images.append(image)
                image_tokens -= image.tokens
        else:
            texts.append(format_marker(f"left out: content of the type {block.type}"))
    if not texts and answer.structured_content is not None:
        texts.append(json.dumps(answer.structured_content, ensure_ascii=False))
    text = "\n".join(texts) or format_marker("no output")
    summary = truncate_to_line(text, 160) if answer.is_error else format_count(text.count("\n") + 1, "line")
    remaining = max(output_limit.tokens - sum(image.tokens for image in images), output_limit.tokens // 3)
    metadata = ResultMetadata("other", subject, ok=not answer.is_error)
    return build_text_result(text, metadata, summary, context, output_limit._replace(tokens=remaining))._replace(
        images=tuple(images)
    )
