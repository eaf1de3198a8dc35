"""The docs' links lead somewhere, and every public name is documented and imports."""

import re
from pathlib import Path

import czsl_bench
from czsl_bench import api

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    page
    for pattern in ("*.md", "docs/**/*.md", "examples/*/*.md", "leaderboards/**/*.md")
    for page in ROOT.glob(pattern)
)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_heading():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text(encoding="utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []


def test_the_reference_names_all_that_is_exported():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    exported = [*czsl_bench.__all__, *api.__all__]
    assert [name for name in exported if not re.search(rf"`{name}[`(]", reference)] == []


def test_completion_offers_the_public_functions():
    assert dir(czsl_bench) == sorted(czsl_bench.__all__)
    assert all(callable(getattr(czsl_bench, name)) for name in dir(czsl_bench))
