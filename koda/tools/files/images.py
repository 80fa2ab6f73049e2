"""Downscales images to fit the context window."""

import base64
import io
import math
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from koda.errors import UsageError
from koda.messages import Image, ResultMetadata
from koda.system.files import MAX_INPUT_BYTES
from koda.text import format_marker
from koda.tools.base import OutputLimit, Result
from koda.tools.context import ToolContext

if TYPE_CHECKING:
    import PIL.Image

PIXELS_PER_TOKEN = 750  # the dearest of the common encoders take about this; most take fewer tokens
MIN_TOKENS = 300  # some encoders charge a flat price
MAX_TOKENS = 1600
MAX_SIDE_PIXELS = 2000
MAX_PIXELS = 80_000_000
_SIGNATURE = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)


class ScaledImage(NamedTuple):
    image: Image
    size: str  # formatted for display


def is_image_data(data: bytes) -> bool:
    return bool(_SIGNATURE.match(data))


def is_image(path: Path) -> bool:
    with path.open("rb") as file:
        return is_image_data(file.read(12))


def read_image(path: Path, name: str, context: ToolContext, output_limit: OutputLimit) -> Result:
    if path.stat().st_size > MAX_INPUT_BYTES:
        raise UsageError(f"{name} is over the limit of {MAX_INPUT_BYTES >> 20} MB for an image.")
    image, size = downscale_image(name, path.read_bytes(), context, output_limit.tokens)
    return Result(format_marker(f"the image {name}, {size}"), ResultMetadata("read", name), size, images=(image,))


def downscale_image(name: str, data: bytes, context: ToolContext, tokens: int) -> ScaledImage:
    """Downscale to about `tokens`. Raise UsageError if `data` is damaged or the model has no image support."""
    if not context.supports_images():
        raise UsageError(f"{name} is an image, and this model cannot see images. That needs a model with vision.")
    picture = _decode_image(name, data)
    width, height = picture.size
    pixels = min(max(tokens, MIN_TOKENS), MAX_TOKENS) * PIXELS_PER_TOKEN
    scale = min(1, math.sqrt(pixels / (width * height)), MAX_SIDE_PIXELS / max(width, height))
    size = f"{width}x{height}"
    if scale < 1:
        picture = picture.resize((max(int(width * scale), 1), max(int(height * scale), 1)), reducing_gap=3)
        size += f" shrunk to {picture.width}x{picture.height}"
    kind = "jpeg" if data.startswith(b"\xff\xd8") else "png"  # the two that every server reads
    encoded = io.BytesIO()
    picture.save(encoded, kind, quality=88)
    cost = max(math.ceil(picture.width * picture.height / PIXELS_PER_TOKEN), MIN_TOKENS)
    return ScaledImage(Image(f"image/{kind}", base64.b64encode(encoded.getvalue()).decode(), cost), size)


def _decode_image(name: str, data: bytes) -> "PIL.Image.Image":
    """Decode `data` upright, on white, and without metadata, which may reveal where a photograph was taken."""
    import PIL.Image
    import PIL.ImageOps

    too_large = UsageError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels for an image.")
    try:
        with warnings.catch_warnings(action="ignore"):
            picture: PIL.Image.Image = PIL.Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP"))
            if picture.width * picture.height > MAX_PIXELS:
                raise too_large
            PIL.ImageOps.exif_transpose(picture, in_place=True)
            if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
                picture = picture.point(lambda level: level / 256)
            picture = picture.convert("RGBA")
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UsageError(f"{name} is a damaged image that cannot be read.") from error
    flat = PIL.Image.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture)
    return flat
