"""Tables as a LaTeX document, or as a fragment of one. Both need only booktabs and graphicx."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from analysis.tables.answer import Answer
from analysis.tables.layout import DomainList, Layout, Panel, PanelValue, verdict_grid
from analysis.tables.significance import BETTER, SAME, WORSE, Comparison

SIGNS = {sign: f"\\{sign}" for sign in "&%#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}", "$": r"$\$$", '"': r"\texttt{\char34}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\`{}",
    # After the \\ that ends a line, these two would be read as its arguments.
    "[": "{[}", "*": "{*}",
    "±": r"$\pm$", "†": r"$\dagger$", "°": r"$^\circ$", "×": r"$\times$",
    "λ": r"$\lambda$", "δ": r"$\delta$",
}  # fmt: skip
ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc", strict=True)
)  # fmt: skip
BUILT_IN = "ßæÆœŒøØłŁı–—‘’“”…"
"""What LaTeX's default fonts have besides ASCII and accented letters."""
FRAGMENT_SIGNS = {"−": "$-$", "·": r"$\cdot$", "β": r"$\beta$"}
"""Those of the report's own headings."""
PAPER_NAMES = {
    **{name: name.upper() for name in ("erm", "irm", "mldg", "mmd", "coral", "dann", "cdann")},
    "groupdro": "GroupDRO", "mixup": "Mixup", "casn": "CaSN", "casn-no-m": "CaSN (no M)",
    "casn-base": "CaSN (base)", "casn-irm": "CaSN (irm)", "casn-mmd": "CaSN (mmd)",
    "majority": "Majority", "logistic": "Logistic", "boosting": "Boosting", "tfidf": "TF-IDF",
}  # fmt: skip
MARKS = {BETTER: "$^{+}$", WORSE: "$^{-}$", SAME: "$^{=}$"}
NOTE_LINES, NOTE_WIDTH = 12, 100
"""A float cannot break across pages, so it takes only this many lines of notes."""
LIST_LINES, LIST_COLUMNS = 40, 6
"""Nor can a tabular, so a list of domains comes in pieces of this size."""


def to_latex(layout: Layout) -> str:
    body = _body(layout)
    preamble = [r"\documentclass{article}", r"\usepackage{booktabs,graphicx}"]
    if foreign := _foreign(body):
        preamble += [
            "% Stand-ins for pdfLaTeX. Remove those that your document's fonts have.",
            r"\ifdefined\DeclareUnicodeCharacter",
            *(rf"\DeclareUnicodeCharacter{{{ord(s):04X}}}{{{_stand_in(s)}}}" for s in foreign),
            r"\fi",
        ]
    return "\n".join([*preamble, r"\begin{document}", "", body, "", r"\end{document}", ""])


def to_latex_fragment(layout: Layout) -> str:
    """The document's tables alone, for `\\input`."""
    return _fragment(_body(layout))


def grid_fragment(title: str, header: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    """Any table of texts, for `\\input`."""
    columns, head = "l" + "c" * (len(header) - 1), [_line(map(_escape, header)), r"\midrule"]
    lines = [_line(map(_escape, line)) for line in body]
    if len(lines) <= LIST_LINES:
        return _fragment(_table(title, _escape(title), columns, head + lines, []))
    return _fragment("\n\n".join(_pieces(title, len(header), head, lines)))


def _body(layout: Layout) -> str:
    parts = [*map(_panel, layout.panels)]
    lists = [one for panel in layout.panels for one in panel.domain_lists()]
    parts += [_verdicts(one) for one in layout.comparisons if one.contrasts]
    if lists:  # They are no floats, and would overtake those that still wait for a page.
        parts += [r"\clearpage", *(piece for one in lists for piece in _domain_list(one))]
    return "\n\n".join(parts)


def _fragment(body: str) -> str:
    # Only a preamble can declare a character, so the stand-ins go into the text.
    signs = {sign: FRAGMENT_SIGNS.get(sign) or _stand_in(sign) for sign in _foreign(body)}
    needs = r"% Needs \usepackage{booktabs,graphicx} in the preamble."
    return f"{needs}\n{body.translate(str.maketrans(signs))}\n"


def _foreign(text: str) -> list[str]:
    return sorted(sign for sign in set(text) - set(BUILT_IN) if not sign.isascii())


def _panel(panel: Panel) -> str:
    headers, lines = panel.headers(), []
    width = 1 + sum(len(columns) for _, columns in headers)
    names, rules, start = [""], "", 2
    for name, columns in headers:
        names.append(rf"\multicolumn{{{len(columns)}}}{{c}}{{{_escape(name)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + len(columns) - 1}}}"
        start += len(columns)
    titles = ["algorithm", *(title for _, columns in headers for title in columns)]
    lines += [_line(names), rules, _line(map(_escape, titles))]
    bold = marked = False
    for block in panel.blocks:
        lines.append(r"\midrule")
        if len(panel.blocks) > 1:
            lines.append(rf"\multicolumn{{{width}}}{{l}}{{\emph{{{_escape(block.label)}}}}} \\")
        for row, values in panel.lines(block):
            lines.append(_line([_row(row), *map(_value, values)]))
            bold |= any(value.best for value in values)
            marked |= any(value.verdict in MARKS for value in values)
    top = "a column's best mean" + " in each group of rows" * (len(panel.blocks) > 1)
    key = f" Bold marks {top} unless a rival had fewer trials, and is no verdict."
    caption = _escape(f"{panel.title}. {panel.caption}{key * bold}")
    if marked:
        caption += f" Against {_row(panel.comparisons[0].baseline)}, by 95\\% intervals: "
        caption += ", ".join(f"{mark}~{verdict}" for verdict, mark in MARKS.items()) + "."
    notes = [*panel.notes, *panel.caveats]
    return _table(panel.title, caption, "l" + "c" * (width - 1), lines, notes)


def _domain_list(domains: DomainList) -> Iterator[str]:
    for part in domains.parts(LIST_COLUMNS):
        head = [_line(["domain", *map(_row, part.rows)]), r"\midrule"]
        lines = [_line([_escape(name), *map(_value, values)]) for name, values in part.lines]
        yield from _pieces(part.title, 1 + len(part.rows), head, lines)


def _pieces(title: str, width: int, head: list[str], lines: list[str]) -> Iterator[str]:
    head = [rf"\multicolumn{{{width}}}{{l}}{{{_escape(title)}}} \\", *head]
    for start in range(0, len(lines), LIST_LINES):
        piece = _tabular("l" + "c" * (width - 1), head + lines[start : start + LIST_LINES])
        yield "\n".join([r"\begin{center}", *piece, r"\end{center}"])


def _tabular(columns: str, lines: list[str]) -> list[str]:
    return [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        *lines,
        r"\bottomrule",
        r"\end{tabular}}",
    ]


def _verdicts(comparison: Comparison) -> str:
    header, body = verdict_grid(comparison)
    lines = [_line(header), r"\midrule"]
    for row, average, first, worst, second in body:
        lines.append(_line([_row(row), _signed(average), first, _signed(worst), second]))
    name = comparison.table.name
    caption = _escape(f"{name}. {Answer(comparison).text}")
    return _table(f"{name} verdicts", caption, "lclcl", lines, [comparison.method])


def _table(name: str, caption: str, columns: str, lines: list[str], notes: list[str]) -> str:
    """The caption and the lines are LaTeX already."""
    label = "-".join(re.findall("[a-z0-9]+", name.lower()))
    heights = accumulate(math.ceil(len(note) / NOTE_WIDTH) for note in notes)
    inside = sum(height <= NOTE_LINES for height in heights)
    notes = [rf"{_escape(note)}\par" for note in notes]
    after = [r"{\raggedright\scriptsize More notes on Table~\thetable:\par", *notes[inside:], "}"]
    return "\n".join([
        r"\begin{table}[!ht]",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\label{{tab:{label}}}",
        r"\smallskip",
        *_tabular(columns, lines),
        r"\par\smallskip\raggedright\scriptsize",
        *notes[:inside],
        r"\end{table}",
        *(after if notes[inside:] else ()),
    ])  # fmt: skip


def _line(cells: Iterable[str]) -> str:
    # \midrule and its kind would take a leading parenthesis for their argument.
    return re.sub(r"^\(", "{(}", " & ".join(cells)) + r" \\"


def _value(value: PanelValue) -> str:
    text = _escape(value.text)
    mark = MARKS.get(value.verdict or "", "")
    return (rf"\textbf{{{text}}}" if value.best else text) + mark + _escape(value.suffix)


def _row(label: str) -> str:
    """With the paper's names, as in `CaSN (base)@vit vs ERM@vit`."""
    return _escape(re.sub(r"(?:^|(?<= vs ))[^ @]+", lambda m: PAPER_NAMES.get(m[0], m[0]), label))


def _signed(text: str) -> str:
    return re.sub(r"^[+-][^a-z]*[\d\]]", lambda numbers: f"${numbers[0]}$", text)


def _escape(text: str) -> str:
    text = unicodedata.normalize("NFC", text)
    text = "".join(SIGNS.get(sign, sign if sign.isprintable() else " ") for sign in text)
    return re.sub(r"-(?=-)", "-{}", text)


def _stand_in(sign: str) -> str:
    letter, *marks = list(unicodedata.normalize("NFD", sign))
    if not (letter.isascii() and letter.isalpha() and set(marks) <= ACCENTS.keys()):
        return f"{{[U+{ord(sign):04X}]}}"
    for mark in marks:
        letter = f"\\{ACCENTS[mark]}{{{letter}}}"
    return letter
