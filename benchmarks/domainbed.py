"""A whole ERM fine-tuning job: `casn train` against DomainBed's `train` script.

    python benchmarks/domainbed.py CHECKOUT --data IMAGES [--python PYTHON] [--repeats 3]

CHECKOUT is an existing copy of DomainBed, which is only read. Its script imports wilds, and that
pytz: install them for --python, or into a folder on PYTHONPATH. IMAGES holds DOMAIN/CLASS/FILE.

Both sides are processes on the same cores, timed from start to exit. Both train ResNet-18 from the
weights of timm's resnet18.a1_in1k with frozen batch norm, on the same splits and with the same
hyperparameters. Both augment their validation images, and save a model. CaSN starts with an empty
cache, so it also checks every image. It does not score the training domains' *in* splits, which no
selection rule reads. Round i has the seed i, and the sides draw different batches from it.
"""

import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from timing import (
    Process,
    arguments,
    cores,
    hardware,
    positive,
    print_table,
    ratio,
    run_process,
    spread,
    take_turns,
)

MODEL = "resnet18.a1_in1k"
SHARED = {"lr": 5e-5, "weight_decay": 0.0}
PHASES = ("Start-up and exit", "Steps", "Evaluation")
# DomainBed asks torchvision for its weights, which looks in TORCH_HOME first.
PREPARE = f"""
import pathlib, timm, torch, torchvision
from casn.models.device import native_precision

name = pathlib.PurePosixPath(torchvision.models.ResNet18_Weights.IMAGENET1K_V1.url).name
file = pathlib.Path(torch.hub.get_dir(), "checkpoints", name)
file.parent.mkdir(parents=True)
torch.save(timm.create_model("{MODEL}", pretrained=True).state_dict(), file)
print(native_precision(torch.device("cuda" if torch.cuda.is_available() else "cpu")))
"""
DESCRIBE = """
import torch, domainbed.scripts.train
print("torch", torch.__version__, "on", *[torch.cuda.get_device_name()] if
      torch.cuda.is_available() else ["the CPU"])
"""


@dataclass(frozen=True)
class TrialRequest:
    process: Process
    phases: dict[str, float]
    val_accuracy: float = 0.0
    test_accuracy: float = 0.0
    """At the step with the best validation accuracy."""


class Bench:
    def __init__(self, options: Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.domains = sorted(path.name for path in options.data.iterdir() if path.is_dir())
        (folder / "PACS").symlink_to(options.data)
        self.ours = os.environ | {"TORCH_HOME": str(folder), "OMP_NUM_THREADS": str(cores())}
        given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        paths = [str(Path(path).absolute()) for path in given]
        self.ours["PYTHONPATH"] = os.pathsep.join(paths)
        self.theirs = self.ours | {
            "PYTHONPATH": os.pathsep.join([str(options.checkout), *paths]),
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def prepare(self) -> str:
        """Fetch the weights, and read each side's libraries once. Gives what `auto` means here."""
        theirs = run_process(
            [self.options.python, "-c", DESCRIBE], env=self.theirs, cwd=self.folder
        )
        print(f"DomainBed has {theirs.stdout.strip()}")
        ours = run_process([sys.executable, "-c", PREPARE], env=self.ours, cwd=self.folder)
        return ours.stdout.split()[-1]

    def domainbed(self, seed: int, out: Path) -> TrialRequest:
        options = self.options
        hparams = SHARED | {"batch_size": options.batch, "resnet_dropout": 0.0}
        hparams |= {"resnet18": True, "resnet50_augmix": False, "freeze_bn": True}
        flags = {
            "data_dir": self.folder,
            "dataset": "PACS",
            "algorithm": "ERM",
            "test_envs": 0,
            "hparams": json.dumps(hparams),
            "steps": options.steps,
            "checkpoint_freq": options.eval_every,
            "seed": seed,
            "trial_seed": seed,
            "output_dir": out,
        }
        watched = "domainbed.algorithms:ERM.update", "domainbed.lib.misc:accuracy"
        command = "domainbed.scripts.train", *(f"--{key}={value}" for key, value in flags.items())
        job = self._timed(options.python, (*watched, *command), self.theirs, out)

        def validation(line: dict[str, float]) -> float:
            return statistics.mean(line[f"env{i}_out_acc"] for i in range(1, len(self.domains)))

        lines = map(json.loads, (out / "results.jsonl").read_text().splitlines())
        best = max(lines, key=validation)
        return replace(job, val_accuracy=validation(best), test_accuracy=best["env0_in_acc"])

    def casn(self, precision: str, seed: int, out: Path) -> TrialRequest:
        options = self.options
        schedule = {"steps": options.steps, "eval_every": options.eval_every}
        spec = {
            "dataset": str(options.data),
            "model": {"backbone": f"timm:{MODEL}", "frozen": False},
            "algorithms": ["erm"],
            "seeds": [seed],
            "space": SHARED | {"batch_size": options.batch, "dropout": 0.0},
            "train": schedule | {"precision": precision, "augment_validation": True},
            "resources": {"cpus": cores()},
        }
        (out / "spec.yaml").write_text(json.dumps(spec))
        watched = "casn.algorithms.erm:ERM.update", "casn.training.trainer:Trainer.evaluate"
        command = "casn", "train", "spec.yaml", f"--test-domain={self.domains[0]}"
        environment = self.ours | {"CASN_CACHE": str(out / "cache"), "HF_HUB_OFFLINE": "1"}
        words = *watched, *command, "--checkpoint=model.safetensors"
        job = self._timed(sys.executable, words, environment, out)
        result = json.loads(job.process.stdout)
        return replace(job, **{name: result[name] for name in ("val_accuracy", "test_accuracy")})

    def _timed(
        self, python: str, words: Sequence[str], env: dict[str, str], out: Path
    ) -> TrialRequest:
        launcher, file = Path(__file__).resolve().with_name("phases.py"), out / "phases.json"
        process = run_process([python, launcher, file, *words], env=env, cwd=out)
        steps, evaluations = json.loads(file.read_text())
        if len(steps) != self.options.steps:
            sys.exit(f"{words[2]} took {len(steps)} steps and not {self.options.steps}.")
        training = evaluations[-1][1] - steps[0][0]
        evaluating = sum(end - start for start, end in evaluations)
        seconds = process.seconds - training, training - evaluating, evaluating
        return TrialRequest(process, dict(zip(PHASES, seconds, strict=True)))

    def next_round(
        self, name: str, side: Callable[[int, Path], TrialRequest], seeds: Iterator[int]
    ) -> TrialRequest:
        with tempfile.TemporaryDirectory(dir=self.folder) as out:
            job = side(next(seeds), Path(out))
        print(f"{time.strftime('%X')} {name}: {job.process.seconds:.1f} s", file=sys.stderr)
        return job


def report(jobs: dict[str, list[TrialRequest]]) -> None:
    times: dict[str, Callable[[TrialRequest], float]] = {
        "Whole job": lambda job: job.process.seconds,
        **{phase: lambda job, phase=phase: job.phases[phase] for phase in PHASES},
    }
    for name in list(jobs)[1:]:
        sides, lines = (jobs["DomainBed"], jobs[name]), []
        for title, seconds in times.items():
            theirs, ours = (list(map(seconds, side)) for side in sides)
            lines.append((title, spread(theirs, " s"), spread(ours, " s"), ratio(theirs, ours)))
        for title, field in (("Validation", "val_accuracy"), ("Held-out", "test_accuracy")):
            scores = (spread([100 * getattr(job, field) for job in side], "%") for side in sides)
            lines.append((f"{title} accuracy", *scores, ""))
        peaks = (spread([job.process.peak_mb for job in side], " MB") for side in sides)
        lines.append(("Largest process", *peaks, ""))
        print_table(("", "DomainBed, fp32", name, "Faster by"), lines)


def main() -> None:
    parser = arguments(__doc__, repeats=3)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--data", type=Path, required=True, help="its first domain is held out")
    parser.add_argument("--python", default=sys.executable, help="for DomainBed; by default ours")
    parser.add_argument("--steps", type=positive, default=21)
    parser.add_argument("--eval-every", type=positive, default=10)
    parser.add_argument("--batch", type=positive, default=16, help="per domain")
    options = parser.parse_args()
    options.checkout, options.data = options.checkout.resolve(), options.data.resolve()
    if os.sep in options.python:  # Not resolved, since a virtual environment's Python is a link.
        options.python = str(Path(options.python).absolute())
    if not (options.checkout / "domainbed/scripts/train.py").is_file():
        parser.error(f"{options.checkout} has no domainbed/scripts/train.py. Give a checkout.")
    if not any(options.data.glob("*/*/*")):
        parser.error(f"{options.data} has no DOMAIN/CLASS/FILE. Give an image folder.")
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, Path(folder))
        native = bench.prepare()
        print(
            f"{options.data.name} without {bench.domains[0]}, batch {options.batch} per domain, "
            f"{options.steps} steps, an evaluation every {options.eval_every}; auto is {native}"
        )
        sides = {"DomainBed": bench.domainbed}
        sides |= {f"CaSN, {p}": partial(bench.casn, p) for p in (native, "fp32")}
        rounds = {
            name: partial(bench.next_round, name, side, itertools.count())
            for name, side in sides.items()
        }
        report(take_turns(rounds, options.repeats))


if __name__ == "__main__":
    main()
