"""MkDocs' hooks."""

import re
from pathlib import Path
from typing import Any


def on_page_markdown(markdown: str, page: Any, config: Any, **_: Any) -> str:
    """The site holds no source code or examples, so a link to one becomes that file's path in the repository."""
    docs = Path(config.docs_dir)
    folder = Path(page.file.abs_src_path).parent

    def within_the_site(link: re.Match[str]) -> str:
        target = (folder / link["path"]).resolve()
        if target.is_relative_to(docs):
            return link[0]
        path = str(target.relative_to(docs.parent))
        return link["text"] if path.endswith(link["text"].strip("`")) else f"{link['text']} (`{path}`)"

    return re.sub(r"\[(?P<text>[^\]]+)\]\((?P<path>\.\./[^)#]+)[^)]*\)", within_the_site, markdown)
