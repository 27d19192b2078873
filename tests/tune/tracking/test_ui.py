"""The MLflow UI in Chromium, as `casn ui` serves it."""

import itertools
import re
import select
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import requests
import torch
from mlflow import MlflowClient

import casn
from analysis.record.links import read_links
from tune.events import Listener
from tune.execution.local import LocalExecutor
from tune.sweep import prepare
from tune.tracking import callback

pytestmark = pytest.mark.slow
NAMES = ".ag-pinned-left-cols-container a[href*='/runs/']"


@pytest.fixture
def page(browser):
    """Of a browser that has never seen MLflow, and reaches no other host."""
    from playwright.sync_api import expect

    expect.set_options(timeout=120_000)
    with browser.new_context(viewport={"width": 2000, "height": 1200}) as context:
        context.set_default_timeout(120_000)
        context.route(re.compile(r"^(?!http://127\.0\.0\.1:)"), lambda route: route.abort())
        yield context.new_page()


@pytest.fixture
def held_back(small, wait_until, tmp_path, monkeypatch):
    """A sweep in `tmp_path`. Its second trial waits at its second evaluation, and each later one,
    until this semaphore lets it go on."""
    monkeypatch.setattr(callback, "LIVE_SECONDS", 1)
    gate, waiting = threading.Semaphore(0), threading.Event()

    class Gate(Listener):
        def on_evaluation(self, trial, index):
            if trial.index == 1 and index >= 1:
                waiting.set()
                gate.acquire()

    spec = small(algorithms="casn-irm", train__steps=16, tracking__log_models=False)
    with ThreadPoolExecutor(1) as thread:
        sweep = thread.submit(
            prepare(spec, tmp_path, (), None, None).run_on,
            LocalExecutor(torch.device("cpu")),
            lambda _, queue: [callback.MlflowCallback(queue.record, None), Gate()],
        )
        try:
            wait_until(lambda: sweep.done() or (waiting.is_set() and read_links(tmp_path)))
            yield gate
        finally:
            gate.release(3)
            sweep.result()


def test_a_running_curve_grows_and_the_view_lasts_until_the_next_sweep(
    held_back, served, casn_ui, page, wait_until, tmp_path, tmp_path_factory
):
    from playwright.sync_api import expect

    def shows_our_columns():
        for name in ("selected/val_accuracy", "lambda", "delta"):
            expect(page.get_by_role("columnheader", name=name).first).to_be_visible()

    def shows_points(*counts):
        def drawn():
            page.clock.fast_forward(30_000)  # MLflow refreshes its page this often.
            page.wait_for_timeout(500)
            found = curves.evaluate_all("all => all.map(one => one.childElementCount)")
            return set(found) - {0} == set(counts)

        wait_until(drawn, 120)

    running = page.locator(NAMES, has_text="casn-irm/c/seed0/trial1")
    curves = (
        page.get_by_test_id("experiment-view-compare-runs-card")
        .filter(has=page.get_by_role("heading", name="bound/m", exact=True))
        .locator(".scatterlayer .points")
    )
    page.clock.install()
    with casn_ui(tmp_path) as ui:
        page.goto(ui.address)
        shows_our_columns()
        running.click()
        expect(page.get_by_text("Running", exact=True)).to_be_visible()
        page.go_back()
        shows_our_columns()
        page.reload()
        shows_our_columns()

        page.locator("label:has(input[value=CHART])").click()
        expect(page.locator(".parcoords .dimension", has_text="lambda")).to_be_attached()
        page.get_by_role("searchbox", name="Search metric charts").fill("^bound/m$")
        shows_points(2, 4)
        held_back.release()
        shows_points(3, 4)
        page.reload()
        shows_points(3, 4)
        page.get_by_role("searchbox", name="Search metric charts").fill("")
        expect(page.locator(".parcoords .dimension", has_text="delta")).to_be_attached()

        page.locator("label:has(input[value=TABLE])").click()
        search = page.get_by_role("combobox", name="metrics.rmse")
        search.fill("tags.casn.name = 'small' and tags.casn.index = '1'")
        search.press("Enter")
        expect(page.locator(NAMES)).to_have_count(1)
    another = shutil.copytree(served.folder, tmp_path_factory.mktemp("another") / "sweep")
    with casn_ui(another, ui.port) as ui:
        page.goto(ui.address)
        expect(page.locator(NAMES)).to_have_count(14)


def test_on_any_server_one_click_makes_the_saved_view_last(served, page):
    """A team's server adds no script to its page. Nor does `casn ui` to any other path."""
    from playwright.sync_api import expect

    ours = page.get_by_role("columnheader", name="selected/val_accuracy").first
    page.route(
        f"{served.uri}/",
        lambda route: route.fulfill(
            response=route.fetch(url=f"{served.uri}/static-files/index.html")
        ),
    )
    page.goto(replace(read_links(served.folder), server=served.uri).experiment_url)
    expect(ours).to_be_visible()
    page.get_by_role("button", name="Override saved view").click()
    page.reload()
    expect(ours).to_be_visible()


def test_mlflows_checks_of_a_request_still_apply(served):
    def status(path, **headers):
        return requests.post(
            served.uri + path, json={"max_results": 1}, headers=headers
        ).status_code

    search = "/api/2.0/mlflow/experiments/search"
    assert status(search) == 200
    assert (
        status(search, Host="other.example") == status(search, Origin="http://other.example") == 403
    )


def test_a_sweep_can_be_filtered_grouped_and_compared(served, page):
    from playwright.sync_api import expect

    names = page.locator(NAMES)
    page.goto(served.address)
    expect(names).to_have_count(14)
    search = page.get_by_role("combobox", name="metrics.rmse")
    search.fill("params.test_domain = 'c' and params.seed = '0'")
    search.press("Enter")
    expect(names).to_have_count(6)
    assert sorted(names.all_inner_texts()) == [
        *(f"casn-irm/c/seed0/trial{index}" for index in range(3)),
        "erm/c/seed0/trial0 (failed)",
        "erm/c/seed0/trial1 (diverged)",
        "erm/c/seed0/trial2",
    ]
    expect(page.get_by_role("columnheader", name="selected/val_accuracy").first).to_be_visible()

    # ERM's runs are listed too. A numeric axis has evenly spaced ticks, and not the runs' values.
    page.locator("label:has(input[value=CHART])").click()
    trials = casn.load_results(served.folder).trials.query("test_domain == 'c'")
    for name in ("lambda", "delta"):
        axis = page.locator(".parcoords .dimension", has_text=name)
        axis.wait_for()
        ticks = sorted(map(float, axis.locator(".tick text").all_text_contents()))
        assert len(ticks) >= 3
        assert len({round(b - a, 9) for a, b in itertools.pairwise(ticks)}) == 1
        assert trials[name].min() <= ticks[0] < ticks[-1] <= trials[name].max()

    charts = page.get_by_role("searchbox", name="Search metric charts")
    for term in ("sf", "nc", "m", "kl_c"):
        charts.fill(f"^bound/{term}$")
        card = page.get_by_test_id("experiment-view-compare-runs-card").filter(
            has=page.get_by_role("heading", name=f"bound/{term}", exact=True)
        )
        lines = card.locator(".scatterlayer .js-line")
        lines.first.wait_for(state="attached")
        # MLflow draws each twice: as it is, and smoothed by the slider's amount, which is none.
        assert len(set(lines.evaluate_all("all => all.map(one => one.getAttribute('d'))"))) == 3

    page.locator("label:has(input[value=TABLE])").click()
    for name in ("algorithm", "test_domain", "seed"):
        page.get_by_role("button", name="Group by").click()
        page.get_by_role("menuitemcheckbox", name=name, exact=True).click()
        expect(page.get_by_role("menu")).to_have_count(0)
    groups = page.locator(".ag-pinned-left-cols-container .ag-row", has_text="Group")
    expect(groups).to_have_count(2)
    expect(groups.first).to_contain_text(re.compile("test_domain: c.*seed: 0"))

    page.get_by_role("checkbox", name="Select all runs").check()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_role("heading", name="Comparing 6 Runs")).to_be_visible()
    expect(page.get_by_role("link", name="bound/sf").first).to_be_visible()


def test_the_first_page_leads_to_a_report_whose_links_work(served, page):
    from playwright.sync_api import expect

    page.goto(served.address)
    with page.expect_popup() as opened:
        page.get_by_role("link", name="results of served").click()
    page = opened.value
    expect(page.get_by_role("columnheader", name=re.compile("worst", re.I)).first).to_be_visible()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("report.html").first.click()
    report = page.frame_locator("iframe")
    expect(report.locator("h1")).to_have_text("served")
    expect(report.locator("#budget h2")).not_to_be_in_viewport()
    report.locator("nav a[href='#budget']").click()
    expect(report.locator("#budget h2")).to_be_in_viewport()
    expect(report.locator("a[href^=http]")).to_have_count(0)


def test_a_click_on_a_run_keeps_the_menus_for_training(served, page):
    from playwright.sync_api import expect

    page.goto(served.address)
    page.locator(NAMES).first.click()
    expect(page.get_by_role("tab", name="Artifacts")).to_be_visible()
    expect(page.get_by_role("link", name="Model registry")).to_be_visible()


def test_the_page_of_a_registered_model_shows_its_version(served, page):
    from playwright.sync_api import expect

    (model,) = MlflowClient(served.uri).search_logged_models(["1"], "params.metric = 'accuracy'")
    page.goto(served.address.replace("/runs?", f"/models/{model.model_id}?"))
    expect(page.get_by_text("v1", exact=True)).to_be_visible()
    expect(page.get_by_role("heading", name="final-served")).to_be_visible()
    expect(page.get_by_text("val_score")).to_be_visible()
    page.get_by_role("link", name="shipped").click()
    expect(page.get_by_role("heading", name="Version 1")).to_be_visible()


def test_the_server_asks_no_other_host_for_its_catalogue_of_models(served):
    path = "/ajax-api/3.0/mlflow/gateway/supported-models?provider=openai"
    assert requests.get(served.uri + path).json()["models"]
    assert select.select([served.proxy], [], [], 0)[0] == []
