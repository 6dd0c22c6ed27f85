"""The three views and the report, in real Chromium."""

import shutil
import threading
from contextlib import contextmanager

import pytest
from helpers import read_jsonl, write_jsonl
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from indexing import build_index
from ralm import Decoding
from ralm_lab import ask, score_file
from ralm_lab.dashboard.server import create_app
from ralm_lab.dashboard.workbench import Workbench
from uq import Models
from uq.calibration.calibrator import Calibrator

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def bench(tmp_path_factory, reader, encoder, nli):
    folder, models = tmp_path_factory.mktemp("dashboard"), Models(nli, encoder=encoder, dtype="fp32")
    paper = {
        "title": MARKUP,
        "text": "The sun is gas. Iron is light. Water is acid.",
        "year": 1999,
        "venue": "Annals",
        "field": "Physics",
    }
    index = build_index(write_jsonl(folder / "papers.jsonl", [paper]), folder / "index", encoder, chunk_words=4)
    short = [
        {
            "prompt": f"question {n} {MARKUP}",
            "answer": {"text": "a", "logprobs": [-n / 10]},
            "quality": n < 30,
            "group": "even" if n % 2 == 0 else "odd",
        }
        for n in range(40)
    ]
    long = [{"answer": "The sun is gas. Iron is light.", "samples": ["The sun is gas. Water is wet."]}]
    runs = [
        score_file(write_jsonl(folder / f"{name}.jsonl", rows), folder / name, models=models).path
        for name, rows in (("short", short), ("long", long))
    ]
    bench = Workbench.open(runs, index.path, reader, 2, "model", models, None)
    binding = ask(bench._atlas, "sun?", Decoding(), ["msp"])["generator"] | models.describe()
    bench.calibrator = Calibrator(binding, ["msp"], [], [0.0], 0.0, 0.1, 0.9, None, None, None, None, {})
    return bench


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not path:
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--disable-background-networking", "--disable-gpu"]
        )


@pytest.fixture(scope="module")
def url(bench):
    server = make_server("127.0.0.1", 0, create_app(bench).server, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


@contextmanager
def tab(browser, url, view=None):
    """Fails if the page asks for anything from elsewhere, gets an error, or lets text become an element."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.route(lambda asked: not asked.startswith(url), lambda route: (faults.append(route.request.url), route.abort()))
    page.on("response", lambda response: response.status >= 400 and faults.append(response.url))
    page.on("pageerror", faults.append)
    page.goto(url)
    if view:
        page.get_by_text(view, exact=True).click()
    yield page
    assert page.locator("img").count() == 0
    assert not faults
    page.close()


def choose(page, name, option):
    page.locator(f"#{name}").click()
    page.locator(".dash-dropdown-content").get_by_text(option).first.click()
    page.keyboard.press("Escape")


def test_ask(browser, url, bench):
    expected = ask(bench._atlas, "what is the sun?", Decoding(), ["npe"])
    with tab(browser, url) as page, tab(browser, url) as other:
        page.locator("#ask").click()
        expect(page.get_by_role("alert")).to_have_text("The question is empty.")
        choose(page, "measure", "npe")
        page.locator("#question").fill("what is the sun?")
        page.keyboard.press("Enter")
        expect(page.locator(".gauge")).to_contain_text(f"npe: {expected['uncertainty']:.3f}")
        expect(page.locator(".gauge")).to_contain_text("being right: 50%. At the calibrated risk it would abstain")
        page.locator(".token").first.focus()
        expect(page.get_by_role("tooltip").get_by_role("listitem")).to_have_count(10)
        passage = page.locator(".passage").first
        expect(passage).to_contain_text(f"{MARKUP}1999 · Annals · Physics")
        passage.locator("summary").press("Enter")
        expect(passage.locator("p")).to_have_text("The sun is gas. Iron is light. Water is acid.")
        expect(passage.locator("mark")).to_have_text(expected["passages"][0]["text"])

        choose(page, "way", "Nucleus sampling")
        expect(page.locator("#top-p")).to_be_visible()
        page.locator("#ask").click()
        expect(page.locator("#answer")).to_contain_text("fitted on another set-up")
        expect(page.locator(".gauge")).not_to_contain_text("Probability")
        page.locator("#history-card .listed").nth(1).click()
        expect(page.locator(".gauge")).to_contain_text("Probability")
        expect(other.locator("#history-card")).to_be_empty()


def test_check_a_long_answer(browser, url):
    with tab(browser, url, "Check a long answer") as page:
        page.locator("#long-answer").fill(f"The sun is gas. Iron is {MARKUP}.")
        page.locator("#long-samples").fill("")
        page.locator("#check").click()
        expect(page.get_by_role("alert")).to_contain_text("at least one other sample")
        page.locator("#long-samples").fill("Water is wet.\n---\nThe sun is gas.")
        page.locator("#check").click()
        expect(page.locator(".sentence")).to_have_count(2)
        page.locator(".sentence summary").first.press("Enter")
        expect(page.locator(".supported_by").first).to_have_text("✓ Supported by sample 2The sun is gas.")
        choose(page, "picked", "long: The sun")
        expect(page.locator(".sentence summary").last).to_contain_text("Iron is light.")


def test_explore_runs(browser, url, tmp_path):
    with tab(browser, url, "Explore runs") as page:
        expect(page.locator("#count")).to_contain_text("40 records")
        expect(page.locator("#at-threshold")).to_contain_text(
            "up to 3.100, 80.0% of questions are answered, and the error among them is 6.2%"
        )
        page.get_by_role("slider").press("End")
        expect(page.locator("#at-threshold")).to_contain_text("error among them is 25.0%")
        expect(page.locator("#spread .legendtext").first).to_have_text("right (30)")
        choose(page, "domains", "odd")
        choose(page, "outcome", "Wrong")
        expect(page.locator("#count")).to_contain_text("5 records")
        page.locator(".record").first.click()
        expect(page.locator("#opened")).to_contain_text(f"question 31 {MARKUP}")
        with page.expect_download() as download:
            page.locator("#download-button").click()
        download.value.save_as(tmp_path / "selection.jsonl")
        assert [record["id"] for record in read_jsonl(tmp_path / "selection.jsonl")] == ["31", "33", "35", "37", "39"]


def test_the_report_draws_offline(browser, bench):
    with tab(browser, (bench.runs["short"].path / "report.html").as_uri()) as page:
        expect(page.locator(".chart .legendtext").first).to_have_text("right (30)")


def test_only_loopback_names_and_named_runs(bench):
    client = create_app(bench).server.test_client()
    assert client.get("/_dash-layout", headers={"Host": "localhost:9000"}).status_code == 200
    assert client.get("/_dash-layout", headers={"Host": "papers.example"}).status_code == 400
    with pytest.raises(Exception, match="one of the runs"):
        bench.run("../short")
