"""How the MLflow UI opens a sweep's experiment. By itself it shows no setting and no score."""

import html
import json
from typing import Any

from analysis.record.links import VIEW, WORKFLOW
from analysis.record.schema import Manifest
from tune.tracking.runs import NOTE, SELECTED

RUN_NAME = "attributes.`Run Name`"
PLOTTED = ("lambda", "delta", "lr")
ABOUT = (
    "Only 100 runs load at first, and the charts show only those. The view Trials lists the "
    "winners first. Below the list, choose Load more or raise Runs per request."
)
STORAGE = 'MLflowLocalStorage-1.1-ExperimentPage-["{}"]-ReactComponentState'
"""Where the UI keeps a browser's own view of an experiment."""


def view_tags(manifest: Manifest) -> dict[str, str]:
    """Experiment tags, in the form in which the UI itself saves a view."""
    state = _trials_view(manifest)
    winners = state | {"searchFilter": f"tags.`{SELECTED}` = 'true'"}
    # A running trial has no selected step yet.
    latest = [name.replace("selected/val_", "val/") for name in state["selectedColumns"]]
    latest = [name for name in latest if "selected" not in name and "casn." not in name]
    running = state | {
        "searchFilter": "attributes.status = 'RUNNING'",
        "selectedColumns": latest,
        "columnOrder": [RUN_NAME, *latest],
        "compareRunCharts": [],
    }
    return {
        "mlflow.experimentKind": "custom_model_development",  # Not the pages for language models.
        NOTE: ABOUT,
        f"mlflow.sharedViewState.{VIEW}": _saved("Trials", state),
        f"mlflow.sharedViewState.{VIEW}-winners": _saved("Winners", winners),
        f"mlflow.sharedViewState.{VIEW}-running": _saved("Running", running),
    }


def about(manifest: Manifest, experiment: str, summary: str) -> str:
    """The experiment's description, whose first line the UI shows above the runs."""
    address = f"#/experiments/{experiment}/runs/{summary}?{WORKFLOW}"
    return f'<a href="{address}">The results of {html.escape(manifest.name)}</a>. {ABOUT}'


def view_script(manifest: Manifest, experiment: str) -> str:
    """HTML that sets the browser up when it comes to this sweep. The user's changes then stay.

    The browser keeps a view by port and experiment id, and each folder's store has the same ids.
    """
    settings = {
        STORAGE.format(experiment): _trials_view(manifest),
        "mlflow.workflowType_v1": "machine_learning",  # For the links that lack WORKFLOW.
        "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True,  # Its chat would hide the scores.
    }
    given = json.dumps([f"{manifest.id}/{experiment}", settings]).replace("<", "\\u003c")
    return f"""<script>{{
      const [sweep, settings] = {given};
      if (localStorage.getItem("casn-sweep") !== sweep) {{
        localStorage.setItem("casn-sweep", sweep);
        for (const key in settings) localStorage.setItem(key, JSON.stringify(settings[key]));
      }}
    }}</script>"""


def _trials_view(manifest: Manifest) -> dict[str, Any]:
    known = {name for row in manifest.rows.values() for name in row.space}
    plotted = [name for name in PLOTTED if name in known]
    metric = manifest.settings.metric
    # People choose settings by the chart, so it shows no held-out score but under `oracle`.
    score = f"selected/val_{metric}"
    columns = [
        # A laptop's screen shows only the first few, and the run's name already has its cell.
        *(f"metrics.`{name}`" for name in (score, f"selected/test_{metric}")),
        *(f"params.`{name}`" for name in (*plotted, "algorithm", "test_domain", "seed")),
        *(f"tags.`{name}`" for name in ("casn.status", SELECTED)),
        *(f"attributes.`{name}`" for name in ("Models", "Dataset")),
    ]
    # A narrow column would hide a number's exponent.
    wide = [name for name in columns if "selected/" in name or name == "params.`lr`"]
    # The UI adds a chart for each metric, to the section that its name begins with.
    names = ("Settings", *["bound"] * ("delta" in known))
    sections = [
        {"uuid": name, "name": name, "display": True, "isReordered": False} for name in names
    ]
    chart = {
        "uuid": "parallel",
        "type": "PARALLEL",
        "metricSectionId": names[0],
        "selectedParams": plotted or ["algorithm"],
        "selectedMetrics": [score],
        "showAllRuns": True,
        "runsCountToCompare": 100,
        "deleted": False,
        "isGenerated": False,
    }
    return {
        "selectedColumns": columns,
        "columnOrder": [RUN_NAME, *columns, "runDateAndNestInfo", "duration"],
        "columnWidths": {RUN_NAME: 310} | dict.fromkeys(wide, 190),
        "compareRunCharts": [chart],
        "compareRunSections": [sections[0] | {"columns": 1, "cardHeight": 300}, *sections[1:]],
        "isAccordionReordered": True,
        "orderByKey": f"tags.`{SELECTED}`",  # Only the first 100 runs are loaded.
        "orderByAsc": False,
    }


def _saved(name: str, state: dict[str, Any]) -> str:
    return json.dumps({"name": name, "createdAt": 0, "state": json.dumps(state)})
