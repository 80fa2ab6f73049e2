"""Divides a token budget among several consumers."""

from collections.abc import Sequence


def allocate_tokens(demands: Sequence[int], token_budget: int) -> list[int]:
    """Split `token_budget` equally among `demands`, redistributing what a small demand does not use."""
    shares = [0] * len(demands)
    for allocated_count, index in enumerate(sorted(range(len(demands)), key=demands.__getitem__)):
        shares[index] = max(min(demands[index], token_budget // (len(demands) - allocated_count)), 0)
        token_budget -= shares[index]
    return shares
