"""Turn links that work in the repository into links that work in the built manual."""

import os
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
OUTSIDE_PAGES = {"README.md": "overview.md", "CONTRIBUTING.md": "contributing.md"}

_LINK = re.compile(r"\[(?P<text>[^]]*)\]\((?P<path>[\w./-]+)(?P<anchor>#[\w-]*)?\)")


def anchor(heading: str) -> str:
    """As forges make it. Markdown's own would shorten `--on` to `-on`."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def within_manual(markdown: str, source: Path, page: str) -> str:
    """A link to a file that the manual lacks becomes text. A broken one stays, for MkDocs to report."""

    def rewrite(link: re.Match[str]) -> str:
        target = (source.parent / link["path"]).resolve()
        if outside := OUTSIDE_PAGES.get(os.path.relpath(target, ROOT)):
            target = DOCS / outside
        if target.is_relative_to(DOCS):
            return f"[{link['text']}]({os.path.relpath(target, (DOCS / page).parent)}{link['anchor'] or ''})"
        return link["text"] if target.exists() else link[0]

    return _LINK.sub(rewrite, markdown)
