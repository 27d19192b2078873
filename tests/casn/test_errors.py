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
