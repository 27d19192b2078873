"""What a table must say about how its sweep was run."""

from analysis.record import Manifest


def describe_setup(manifest: Manifest) -> list[str]:
    if manifest.backbone:
        backbone = f"{manifest.backbone['name']}, frozen, in {manifest.precision}"
    else:
        backbone = "none, the features are given"
    return [
        f"Data: {manifest.data['name']}. Backbone: {backbone}.",
        f"Departures from DomainBed's protocol: {'; '.join(departures(manifest))}.",
    ]


def departures(manifest: Manifest) -> list[str]:
    spec = manifest.spec
    search, train = spec["search"], spec["train"]
    found = ["a head on fixed features, without fine-tuning or augmentation"]
    if search["method"] != "random":
        found.append(f"{'TPE' if search['method'] == 'tpe' else 'grid'} search, not random")
    for label, ours, theirs in (
        ("trials per cell", 20 if search["method"] == "grid" else search["trials"], 20),
        ("seeds", spec["seeds"], [0, 1, 2]),
        ("steps", train["steps"], 5001),
        ("evaluation every", train["eval_every"], 300),
    ):
        if ours != theirs:
            found.append(f"{label} {_plain(ours)}, not {_plain(theirs)}")
    held_out = {domain for group in manifest.plan.test_domains for domain in group}
    if never := [domain for domain in manifest.data["domains"] if domain not in held_out]:
        found.append(f"never held out: {', '.join(never)}")
    if any(len(group) > 1 for group in manifest.plan.test_domains):
        found.append("a column such as a+b is the mean of domains held out together")
    if spec["space"]:
        found.append(f"the spec sets the search for {', '.join(spec['space'])}")
    if spec["train_domains"]:
        found.append(f"training domains limited to {', '.join(spec['train_domains'])}")
    return found


def _plain(value: int | list[int]) -> str:
    return "/".join(map(str, value)) if isinstance(value, list) else f"{value:,}"
