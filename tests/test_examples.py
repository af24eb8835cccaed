import re
import runpy
import shutil
from pathlib import Path

import polars as pl
import pytest

import headwater as hw
from headwater.flow.reference import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("examples/*.yaml")))
def test_an_example_flow_fills_its_sinks(name, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("out"))
    assert hw.run(tmp_path / "examples" / name)["rejected"].is_empty()
    written = [path for path in (tmp_path / "examples/out").iterdir() if path.stem != "rejected"]
    assert written
    for path in written:
        assert (pl.read_csv if path.suffix == ".csv" else pl.read_parquet)(path).height > 50


def test_the_pipeline_example_raises_one_alarm(capsys):
    runpy.run_path(str(ROOT / "examples/pipeline.py"))
    assert capsys.readouterr().out == "kitchen has been warm for half an hour at 00:50\n"


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs/reference.md").read_text(encoding="utf-8") == reference(), "run: make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
