import re

import pytest

from tests.docs.pages import CHANGELOG, MANUAL, ROOT, name_of, prose, read


def links(page):
    """A (file, anchor) for each link within the project."""
    for target in re.findall(r"\]\(([^)]+)\)", prose(read(page))):
        if not re.match(r"https?://", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(read(page)))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*MANUAL, CHANGELOG], ids=name_of)
def test_every_link_and_anchor_resolves(page):
    for file, anchor in links(page):
        assert file.exists(), file
        assert not anchor or anchor in anchors(file), f"{name_of(file)}#{anchor}"


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert {file for file, _ in links(index)} == set(index.parent.glob("*.md")) - {index}
