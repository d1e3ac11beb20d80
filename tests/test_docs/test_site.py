"""The documentation site, as `make docs` builds it."""

import os
import subprocess
import sys

import pytest
from bs4 import BeautifulSoup
from support import ROOT

import agents
import cosim


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Each built page by its path. The build is strict, so any warning fails it."""
    site = tmp_path_factory.mktemp("site")
    built = subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", site],
        cwd=ROOT,
        env=os.environ | {"NO_MKDOCS_2_WARNING": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert built.returncode == 0, built.stderr
    return {
        page.relative_to(site).as_posix(): BeautifulSoup(page.read_text("utf-8"), "html.parser")
        for page in site.rglob("*.html")
    }


def test_no_page_loads_anything_from_the_network(pages):
    loaded = {tag.get("src") or tag["href"] for page in pages.values() for tag in page.select("[src], link[href]")}
    assert loaded and not {address for address in loaded if "//" in address}


def test_the_references_have_the_public_names_and_the_commands(pages):
    public = {f"{package.__name__}.{name}" for package in (cosim, agents) for name in package.__all__}
    assert public <= {heading["id"] for heading in pages["api.html"].select("h3[id]")}
    assert pages["commands.html"].select("h3#gridloop-hil-run")
    assert "--against" in {cell.text for cell in pages["commands.html"].select("td")}


def test_every_equation_is_mathml_with_no_latex_left(pages):
    equations = [equation for page in pages.values() for equation in page.select(".arithmatex")]
    assert equations and not [equation.text for equation in equations if not equation.math or "\\" in equation.text]
