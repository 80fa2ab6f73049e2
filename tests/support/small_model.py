"""Where SmolLM2-135M-Instruct is, for the tests that need real weights or a real tokenizer."""

import os
from pathlib import Path

import pytest

SMALL_MODEL_DIRECTORY = Path(os.environ["SMALL_MODEL"]).resolve() if os.environ.get("SMALL_MODEL") else None
needs_small_model = pytest.mark.skipif(
    not SMALL_MODEL_DIRECTORY, reason="SMALL_MODEL names no SmolLM2-135M directory; see .ci/run"
)
