"""What a model's behaviour has shown, kept for the next run."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from koda.config import ToolProtocol
from koda.system.files import compute_digest, get_cache_directory, write_private


class ModelTraits(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    protocol: ToolProtocol | None = None
    needs_help: bool = False


def _get_traits_path(identity: str) -> Path:
    return get_cache_directory() / "models" / f"{compute_digest(identity.encode())[:24]}.json"


def load_traits(identity: str) -> ModelTraits:
    try:
        return ModelTraits.model_validate_json(_get_traits_path(identity).read_bytes())
    except (OSError, ValidationError):
        return ModelTraits()


def save_traits(identity: str, traits: ModelTraits) -> None:
    with suppress(OSError):  # it is then learned again
        write_private(_get_traits_path(identity), traits.model_dump_json().encode())
