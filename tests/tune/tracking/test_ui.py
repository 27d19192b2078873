"""The MLflow server of `casn ui`, in Chromium and as a team's server. These tests share one."""

import contextlib
import itertools
import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
import requests
import torch
from mlflow import MlflowClient

import casn
from analysis.record.links import read_links
from analysis.record.reader import read_record, trial_path
from analysis.record.schema import Cell
from analysis.sources.open import open_sources
from tune.events import Listener
from tune.execution.local import LocalExecutor
from tune.sweep import prepare
from tune.tracking import callback
from tune.tracking.sync import sync

pytestmark = pytest.mark.slow
RULES = ("training-domain", "leave-one-domain-out", "oracle")
NAMES = ".ag-pinned-left-cols-container a[href*='/runs/']"


@pytest.fixture(scope="module")
def casn_ui(casn_command, free_port, alive, wait_until):
    """Runs `casn ui` on a folder for the length of a block. It must then leave no process."""

    @contextlib.contextmanager
    def serve(folder, **variables):
        command = [casn_command, "ui", folder, "--port", str(port := free_port())]
        uri, environment = f"http://127.0.0.1:{port}", os.environ | variables
        with psutil.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as ui:
            try:
                address = re.search(rf"{uri}\S+", ui.stdout.readline())[0]
                family = ui.children(recursive=True)
                yield SimpleNamespace(folder=folder, address=address, uri=uri, port=port)
            finally:
                ui.terminate()
        assert ui.returncode == 128 + signal.SIGTERM
        wait_until(lambda: not alive(family), seconds=30)

    return serve


@pytest.fixture(scope="module")
def served(small, run_here, casn_ui, tmp_path_factory):
    """`casn ui` on a finished sweep. Tests also use it as a server, under other sweep names.

    Of ERM's trials on the domain c, the first has failed and the second has diverged. Its final
    model is registered as `shipped`, and any request for another host goes to `proxy`.
    """
    folder = tmp_path_factory.mktemp("served") / "my sweep"
    delta = {"low": 0.3, "high": 12}
    spec = small(name="served", test_domains=["b", "c"], search__trials=3, space__delta=delta)
    run_here(spec, folder)
    casn.refit(folder, folder.with_name("final.safetensors"), register="shipped")
    for trial in read_record(folder).cells[Cell("erm", ("c",), 0)].values():
        path = trial_path(folder, trial.key)
        faults = [
            {
                "status": "failed",
                "error": "OSError: no room",
                "steps": [],
                "times": [],
                "scores": {},
                "metrics": {},
            },
            {"status": "diverged", "error": "the loss is nan"},
            {},
        ]
        path.write_text(json.dumps(json.loads(path.read_text()) | faults[trial.index]))
    with (
        socket.create_server(("127.0.0.1", 0)) as proxy,
        casn_ui(folder, https_proxy=f"http://127.0.0.1:{proxy.getsockname()[1]}") as ui,
    ):
        ui.proxy = proxy
        yield ui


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
    held_back, served, casn_ui, page, wait_until, tmp_path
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
        expect(page.get_by_role("link", name="Model registry")).to_be_visible()  # Training's menus.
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
        remembered = page.evaluate("Object.entries(localStorage)")

    # Another sweep on the same port would find what the browser remembers, and get a new page.
    assert any("casn.index" in value for _, value in remembered)
    assert urlsplit(ui.address).query != urlsplit(served.address).query
    page.goto(f"{served.uri}/health")
    page.evaluate("all => all.forEach((entry) => localStorage.setItem(...entry))", remembered)
    page.goto(served.address)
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


def test_a_port_that_is_taken_is_refused(served, cli):
    refusal = cli("ui", served.folder, "--port", served.port)
    assert (refusal.status, "--port" in refusal.err) == (2, True)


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


def test_a_server_that_was_down_catches_up_and_keeps_sweeps_apart(
    small,
    run_here,
    served,
    brief_report,
    mlflow_runs,
    free_port,
    wait_until,
    tmp_path,
    caplog,
    monkeypatch,
):
    monkeypatch.setattr(callback, "RETRY_SECONDS", 0.1)
    for name in ("one", "two"):
        run_here(small(), tmp_path / name)
    down = f"http://me:hunter2@127.0.0.1:{free_port()}"
    assert casn.run_sweep(small(), tmp_path / "one", tracking_uri=down).complete
    assert "casn sync" in caplog.text
    assert "hunter2" not in caplog.text + (tmp_path / "one" / "sweep.json").read_text()
    assert (tmp_path / "one" / "report.html").exists()

    with callback.MlflowCallback(read_record(tmp_path / "one"), down) as behind:
        wait_until(lambda: behind.failing)
        behind.uri = served.uri
        wait_until(lambda: not behind.backlog)
        behind.on_sweep_end()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", served.uri.replace("//", "//me:hunter2@"))
    for name in ("one", "two"):
        casn.run_sweep(small(), tmp_path / name)
    sweeps = [run.data.tags["casn.sweep"] for run in mlflow_runs(served.uri)[1]]
    assert sorted(map(sweeps.count, set(sweeps))) == [4, 4]
    assert not list(tmp_path.glob("*/mlflow.db"))
    assert read_links(tmp_path / "two").server == served.uri


def test_a_server_gives_what_the_folder_gave(small, run_here, served, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("analysis.sources.mlflow.PAGE", 3)
    folder, source = tmp_path / "sweep", (served.uri, "--experiment", "far away")
    run_here(small(name="far away", exogeneity=["base"], selection=RULES[1]), folder)
    sync(read_record(folder), served.uri)
    best = casn.best_config(served.uri, experiment="far away")
    assert best == casn.best_config(folder)
    assert best.checkpoint.exists()

    def answers(*source):
        commands = [("report", "--format=csv"), ("report",), ("best",)]
        found = [
            cli(*one, *source, "--selection", r) for one, r in zip(commands, RULES, strict=True)
        ]
        assert {answer.status for answer in found} == {0}
        return [answer.out.partition("Selection rule")[0] for answer in found]

    expected, local = answers(folder), read_record(folder, bounds=True)
    links = read_links(folder)
    shutil.rmtree(folder)
    assert answers(*source) == expected
    ((_, remote),) = open_sources(
        [f"{served.uri}/#/experiments/{links.experiment}"], ["far away"], bounds=True
    )
    assert (remote.everything(), remote.manifest) == (local.everything(), local.manifest)
    assert remote.links == links
    assert casn.best_config(served.uri, experiment="far away").checkpoint is None


def test_failures_stay_failures_and_neither_torch_nor_ray_is_loaded(served):
    code = f"""
import sys, casn
print(casn.load_results({served.uri!r}, experiment="served").trials.to_csv(), end="")
assert not {{"torch", "ray"}} & sys.modules.keys()
"""
    found = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert found == casn.load_results(served.folder).trials.to_csv()
    assert ",failed," in found
    assert ",diverged," in found


def test_a_folder_beside_a_uri_keeps_its_own_sweep(small, run_here, served, cli, tmp_path):
    run_here(small(algorithms="erm"), tmp_path)
    both = cli("report", tmp_path, served.uri, "--experiment", "served", "--format", "json")
    assert both.status == 0
    assert '"small"' in both.out
    assert '"served"' in both.out
