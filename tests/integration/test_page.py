"""report.html in a real browser that has no network."""

import os
import shutil
from pathlib import Path

import pytest
from folders import KIB, Folder, per_step
from jobs import PATIENCE_SECONDS
from playwright.sync_api import expect, sync_playwright
from reports import HOSTILE, leaking_folder

from leakrepro.record.run import read_run
from leakrepro.report.write import write_reports

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
QUIET += "--disable-component-update --disable-sync"
ALL_DRAWN = """() => [...document.querySelectorAll('.chart')].every(
    (chart) => !chart.checkVisibility() || chart.querySelector('.mark-line path'))"""
expect.set_options(timeout=1000 * PATIENCE_SECONDS)


@pytest.fixture(scope="module")
def browser():
    found = (shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome"))
    program = os.environ.get("LEAKREPRO_TEST_BROWSER") or next(filter(None, found), None)
    if not program:
        pytest.skip("no Chromium on PATH or in LEAKREPRO_TEST_BROWSER")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET.split())


@pytest.fixture
def show(browser):
    complaints, pages = [], []

    def opened(folder, width=1100, scheme="light"):
        write_reports(read_run(folder.path), folder.report())
        address = Path("run/report.html").absolute().as_uri()
        size = {"width": width, "height": 900}
        pages.append(page := browser.new_page(viewport=size, color_scheme=scheme, offline=True))
        page.set_default_timeout(1000 * PATIENCE_SECONDS)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda sent: sent.url == address or complaints.append(sent.url))
        page.goto(address)
        page.wait_for_function(ALL_DRAWN)
        return page

    yield opened
    for page in pages:
        page.close()
    assert complaints == []


def test_a_leak_is_drawn_and_answers_to_hover_zoom_and_a_click(show):
    page = show(leaking_folder())
    expect(page.locator("h1")).to_contain_text("rank 0 grows 1 MiB/step; rank 1 does not leak")
    assert page.locator(".chain span").all_inner_texts() == ["fit()", "list", "kept"]
    chart = page.locator(".chart").first
    assert chart.locator(".mark-line path").count() == 3  # two ranks and the fit

    chart.hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text("MiB")
    axes = chart.locator(".role-axis-label").first
    before = axes.text_content()
    page.keyboard.down("Control")
    page.mouse.wheel(0, -900)
    expect(axes).not_to_have_text(before)
    page.keyboard.up("Control")

    page.get_by_text("Rank 1", exact=True).click()
    expect(page.locator("details").last.locator(".chart svg")).to_have_count(3)


def test_hostile_text_stays_text_and_fits_a_dark_phone(show):
    folder = leaking_folder(HOSTILE + "x" * 200, target=HOSTILE)
    folder.journal.event("exception", message=HOSTILE, traceback=HOSTILE, time=23.0, step=220)
    page = show(folder, width=360, scheme="dark")
    assert page.title().startswith("leak: </script>")
    assert page.locator("img").count() == 0
    assert page.locator("main").inner_text().count("<img src=x>") >= 6
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(13, 17, 23)"
    assert page.locator(".role-title-text text").first.get_attribute("fill") == "#e6edf3"


def test_many_ranks_are_a_band_and_one_line(show):
    folder = Folder(nproc=32, steps=40)
    for rank in range(32):
        folder.rank(rank, heap=per_step(500 * KIB * (rank == 17)))
    chart = show(folder).locator(".chart").first
    assert chart.locator(".mark-area path").count() == 1
    labels = chart.locator(".role-legend-label").all_text_contents()
    assert labels == ["31 ranks: no leak", "rank 17: 500 KiB/step", "fit of rank 17"]
