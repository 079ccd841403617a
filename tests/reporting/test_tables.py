import pandas as pd

from raykt.reporting.tables import ResultsTable

CELLS = pd.DataFrame({"model": ["[a]|b_", "<i>$x$"], "Δ AUC": ["", "0.7000"]})
TABLE = ResultsTable(CELLS, pd.DataFrame(), ["50% of *a*\nb"])


def render_lines(suffix):
    return [" ".join(line.split()) for line in TABLE.render(suffix).decode().splitlines()]


def test_markdown_escapes_text_and_keeps_digits():
    header, separator, *other_lines = render_lines(".md")
    assert header == "| model | Δ AUC |"
    assert (set(separator), separator.count("|")) == ({"|", "-"}, 3)
    assert other_lines == [r"| \[a\]\|b\_ | |", r"| \<i\>\$x\$ | 0.7000 |", "", r"50% of \*a\*\\nb"]


def test_latex_escapes_text_and_keeps_digits():
    assert render_lines(".tex") == [
        r"\begin{tabular}{lr}",
        r"\hline",
        r"model & $\Delta$ AUC \\",
        r"\hline",
        r"{[}a{]}\textbar{}b\_ & \\",
        r"\textless{}i\textgreater{}\$x\$ & 0.7000 \\",
        r"\hline",
        r"\end{tabular}",
        "",
        r"50\% of *a*\textbackslash{}nb",
    ]
