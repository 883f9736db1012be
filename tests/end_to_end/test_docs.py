"""The manual: its Python blocks run, and its links lead somewhere.

A page's blocks run in order, as one script, beside copies of the real models and inputs that they
name. `<!-- not run -->` on the line before a block leaves it out. `<!-- needs: MARKER -->` on a
page's first line gives the page that pytest marker.
"""

import re
import shutil
import textwrap
from urllib.parse import unquote, urlsplit

import pytest
from support.processes import ROOT, SHARED, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```(?P<language>[^\n]*)\n(?P<code>.*?)^ *```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)", re.MULTILINE)
MISSING_FILE = re.compile(r"FileNotFoundError: .*?([\w.-]+\.\w+)'$")


def read(page):
    return page.read_text(encoding="utf-8")


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def script_of(text):
    """Join the blocks to run. Each keeps its line numbers, so a traceback points into the page."""
    script = ""
    for block in BLOCK.finditer(text):
        left_out = text[: block.start()].rstrip().endswith("<!-- not run -->")
        if block["language"].strip() == "python" and not left_out:
            gap = text.count("\n", 0, block.start("code")) - script.count("\n")
            script += "\n" * gap + textwrap.dedent(block["code"])
    return script


def marks_of(text):
    needs = re.match(r"<!-- needs: (.*?) -->", text)
    return [getattr(pytest.mark, name) for name in re.findall(r"\w+", needs[1])] if needs else []


def anchors_of(text):
    """The fragments that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ +(.*?) *$", BLOCK.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", read(page)))
    for inline, by_reference in LINK.findall(prose):
        link = urlsplit(inline or by_reference)
        if link.scheme or link.netloc:
            continue
        target = page.parent / unquote(link.path) if link.path else page
        names_heading = link.fragment and target.suffix == ".md"
        if not target.exists() or (names_heading and link.fragment not in anchors_of(read(target))):
            yield link.geturl()


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=marks_of(read(page))) for page in PAGES if script_of(read(page))],
    ids=page_name,
)
def test_the_python_blocks_run(page, tmp_path, request):
    script = script_of(read(page))
    for real in [*SHARED.glob("models/*"), *SHARED.glob("inputs/*")]:
        if real.name in script:
            shutil.copyfile(real, tmp_path / real.name)
    (tmp_path / "page.py").write_text(script, encoding="utf-8")

    done = python("page.py", cwd=tmp_path, timeout=240)

    missing = MISSING_FILE.search(done.stderr)
    if missing and missing[1] in script:
        request.getfixturevalue("shared")  # Skips only where there are no real models.
    assert done.returncode == 0, f"page.py has the lines of {page_name(page)}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_relative_links_resolve(page):
    assert list(broken_links(page)) == []


def test_only_runnable_blocks_are_taken_and_they_keep_their_lines():
    text = textwrap.dedent("""\
        ```python
        first = 1
        ```
        <!-- not run -->
        ```python
        def signature(...)
        ```
        ```sh
        make
        ```
        - In a list:
          ```python
          second = 2
          ```
        """)
    lines = enumerate(script_of(text).splitlines(), start=1)
    assert {number: line for number, line in lines if line} == {2: "first = 1", 13: "second = 2"}


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    (tmp_path / "other.md").write_text("## The `run` call, again\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n[a](other.md#the-run-call-again) [b](#top) [c](https://example.org) `f[0](x)`\n"
        "[d](gone.md) [e](other.md#gone)\n[f]: lost.md\n"
    )
    assert list(broken_links(page)) == ["gone.md", "other.md#gone", "lost.md"]
