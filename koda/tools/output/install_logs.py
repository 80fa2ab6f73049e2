"""Selects the progress lines of package installers. Results, warnings and errors are not progress."""

from collections.abc import Sequence

from koda.text import compile_lazily

MIN_PROGRESS_LINES = 5

_PROGRESS_BY_INSTALLER = {
    "pip": r"Collecting \S+( \(.*\))?|Requirement already satisfied: .*|(Downloading|Using cached) \S+ \([\d.]+ \w+\)"
    r"|Processing \S*/\S*( \(.*\))?|Obtaining \S*/.*|Looking in (indexes|links): .*|━+ .*|\[notice\] .*"
    r"|(Installing|Building wheels for) collected packages: .*|(Created wheel for|Stored in directory:) .*"
    r"|(Installing|Getting|Preparing|Building|Checking) [\w ().-]+(: started|: finished with status 'done'|\.\.\. done)"
    r"|Successfully built .*|WARNING: Running pip as the 'root' user .*|Defaulting to user installation .*"
    r"|(Attempting uninstall:|Found existing installation:|Successfully uninstalled) .*|Uninstalling \S+:",
    "poetry, composer": r"[•-] (Installing|Downloading|Locking) \S+ \(.*\)(: Extracting archive)?",
    "npm, pnpm": r"npm (warn deprecated|WARN deprecated|notice|http fetch).*|Progress: resolved .*"
    r"|\d+ packages? (are|is) looking for funding|run `npm fund` for details",
    "apt": r"(Get|Hit):\d+ .*|Selecting previously unselected .*|\(Reading database .*"
    r"|(Preparing to unpack|Unpacking|Setting up|Processing triggers for) .* \.\.\.",
    "cargo, go": r"Download(ed|ing) \S+ v\d\S*|go: downloading .*",
    "bundler": r"(Fetching|Installing|Using) \S+ \d[\w.]*( with native extensions| \(\S+\))?",
    "maven": r"(\[INFO\] )?Download(ed|ing) from \S+: .*",
}
_PROGRESS = compile_lazily(rf"\s*(?:{'|'.join(_PROGRESS_BY_INSTALLER.values())})\s*")


def find_progress_lines(lines: Sequence[str]) -> set[int]:
    """Return the indices of the progress lines. The last one before an error stays: it names the package."""
    indices = {index for index, line in enumerate(lines) if _PROGRESS.fullmatch(line)}
    if len(indices) < MIN_PROGRESS_LINES:
        return set()
    first_error = next((index for index, line in enumerate(lines) if line.lstrip()[:5].lower() == "error"), 0)
    indices.discard(
        max((index for index in indices if index < first_error and not lines[index][0].isspace()), default=-1)
    )
    blank = {index for index, line in enumerate(lines) if not line.strip() and {index - 1, index + 1} & indices}
    omitted = indices | blank
    return omitted if len(omitted) < len(lines) else omitted - {max(indices)}
