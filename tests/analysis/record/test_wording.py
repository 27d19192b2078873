import pytest
from markdown_it import MarkdownIt

from analysis.record.wording import duration, wrapped


@pytest.mark.parametrize(
    ("seconds", "text"), [(-2, "1 s"), (72.4, "72 s"), (600, "10 min"), (9000, "2.5 h")]
)
def test_a_duration_has_a_fitting_unit(seconds, text):
    assert duration(seconds) == text


@pytest.mark.parametrize("word", ["-", "+", "1.", "1)", "===", "casn-base"])
def test_no_line_break_turns_a_word_into_markup(word):
    for length in range(90, 101):
        text = f"a {'x' * (length - 2)} {word} end"
        assert wrapped(text).split() == text.split()
        kinds = [token.type for token in MarkdownIt().parse(wrapped(text))]
        assert kinds == ["paragraph_open", "inline", "paragraph_close"]
