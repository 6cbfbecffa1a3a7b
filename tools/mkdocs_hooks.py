"""What MkDocs calls while it builds the manual. Pages are written for a forge, and must read the same here."""

import re
from pathlib import Path

from mkdocs.structure.files import File

from manual import commands, keys, links, python, routes

_ROOT = Path(__file__).parents[1]
_REFERENCES = {
    "reference/commands.md": commands.reference,
    "reference/python.md": python.reference,
    "reference/routes.md": routes.reference,
    "reference/site-keys.md": keys.site_reference,
    "reference/submit-keys.md": keys.submit_reference,
}


def on_config(config):
    config.mdx_configs.setdefault("toc", {})["slugify"] = lambda heading, separator: links.anchor(heading)


def on_files(files, config):
    for source, page in links.OUTSIDE_PAGES.items():
        files.append(File.generated(config, page, abs_src_path=str(_ROOT / source)))


def on_page_markdown(markdown, page, config, files):
    markdown = links.within_manual(markdown, Path(page.file.abs_src_path), page.file.src_uri)
    if reference := _REFERENCES.get(page.file.src_uri):
        markdown += "\n\n" + "\n\n".join(reference())
    return markdown


def on_page_content(html, page, config, files):
    # In a table, a forge reads `\|` as a bar even within code.
    return re.sub("<td>.*?</td>", lambda cell: cell[0].replace("\\|", "|"), html)
