import pytest

from casn.errors import first_line, suggest


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("lamda", "Did you mean lambda?"),
        ("SUN9", "Did you mean Sun09?"),
        ("momentum", "Choose from lambda, delta, Sun09."),
    ],
)
def test_suggest(word, expected):
    assert suggest(word, ["lambda", "delta", "Sun09"]) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("\nNo such file.\nDetails follow.", "No such file"), ("", "OSError"), ("x" * 999, "x" * 300)],
    ids=["several lines", "empty", "long"],
)
def test_first_line(text, expected):
    assert first_line(OSError(text)) == expected


@pytest.mark.parametrize(
    "line",
    [
        "metric: TEXT", "TEXT_key: 1", "seeds: TEXT", "algorithms: [TEXT]", "space: {lr: TEXT}",
        "test_domains: [TEXT]", "data: {positive: [TEXT]}", "model: {backbone: TEXT}",
        "name: LINES", "space: {batch_size: LINES}", "algorithms: [LINES]",
        "seeds: [&a TEXT, &b [*a, *a, *a, *a], &c [*b, *b, *b, *b], [*c, *c, *c, *c]]",
    ],
)  # fmt: skip
def test_a_long_wrong_value_gets_a_short_message(cli, tmp_path, line):
    line = line.replace("TEXT_key", "? TEXT\n").replace("TEXT", "x" * 500_000)
    line = line.replace("LINES", '"' + "x\\n" * 100_000 + '"')
    (spec := tmp_path / "spec.yaml").write_text(f"dataset: rotated-digits\n{line}\n")
    refusal = cli("sweep", spec, "--dry-run")
    assert (refusal.status, len(refusal.err) < 11_000) == (2, True)
