"""Rebuilds a tokenizer from the vocabulary in a GGUF file, as Ollama's `/api/show` gives it."""

import json
from collections.abc import Callable
from contextlib import suppress

from tokenizers import Tokenizer

from koda.backends.wire import get_nested, get_str
from koda.context.budget import TokenCountFunction
from koda.messages import Json
from koda.system.files import compute_digest, get_cache_directory, write_private

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
# How text is split before merging, by `tokenizer.ggml.pre`. Most other families split as Llama 3 does.
_SPLITS = {
    "default": (r"[\p{P}\$\+<=>\^~\|]+", _GPT2, r"\p{N}+", "[0-9][0-9][0-9]"),
    "gpt-2": (_GPT2,),
    **dict.fromkeys(("smollm", "starcoder", "refact", "command-r", "codeshell"), (r"\p{N}", _GPT2)),
    **dict.fromkeys(("qwen2", "qwen35", "tekken", "deepseek-r1-qwen"), (_LLAMA3.replace("{1,3}", ""),)),
}


def load_counter(identity: str, fetch: Callable[[], Json]) -> TokenCountFunction | None:
    """Return a counter, cached by the digest `identity`, or None if the vocabulary is missing or unsupported."""
    path = get_cache_directory() / "vocabularies" / f"{compute_digest(identity.encode())[:24]}.json"
    with suppress(Exception):  # tokenizers raises the base class; a damaged file is rebuilt below
        return _build_counter(path.read_text())
    if not (definition := _build_definition(fetch().get("model_info"))):
        return None
    with suppress(Exception):
        counter = _build_counter(definition)
        if identity:
            with suppress(OSError):
                write_private(path, definition.encode())
        return counter
    return None


def _build_counter(definition: str) -> TokenCountFunction:
    tokenizer = Tokenizer.from_str(definition).compile()
    return lambda text: len(tokenizer.encode(text).ids)


def _build_definition(model_info: Json | None) -> str:
    tokens, merges, scores = (get_nested(model_info, f"tokenizer.ggml.{key}") for key in ("tokens", "merges", "scores"))
    if not tokens:
        return ""
    vocabulary = {token: number for number, token in enumerate(tokens)}
    if get_str(model_info, "tokenizer.ggml.model") == "gpt2" and merges:
        patterns = _SPLITS.get(get_str(model_info, "tokenizer.ggml.pre") or "default", (_LLAMA3,))
        steps: list[Json] = [
            {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
            for pattern in patterns
        ]
        steps.append({"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False})
        parts: Json = {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    elif merges or scores:  # SentencePiece
        parts = {"normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}}
    else:
        return ""
    if merges:
        pairs = [[merge[: (index := merge.find(" ", 1))], merge[index + 1 :]] for merge in merges]
    else:  # it merges whichever pair makes the best-scored token
        ranked = sorted(vocabulary, key=lambda token: -scores[vocabulary[token]])
        pairs = [[token[:index], token[index:]] for token in ranked for index in range(1, len(token))]
    pairs = [[a, b] for a, b in pairs if a in vocabulary and b in vocabulary and a + b in vocabulary]
    model = {"type": "BPE", "vocab": vocabulary, "merges": pairs, "byte_fallback": "normalizer" in parts}
    return json.dumps({"version": "1.0", "added_tokens": [], "model": model, **parts})
