#!/bin/sh
# Reviews the uncommitted changes of the repository that you are in. Any arguments go to koda.
set -eu
changes=$(git diff HEAD)
[ -n "$changes" ] || { echo "Nothing has changed." >&2; exit 1; }
printf '%s\n' "$changes" | koda ask "$@" "Review this diff. Name real bugs only."
