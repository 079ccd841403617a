"""Markup removal and lemmatization."""

import html
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raykt.features.text.cleaning import MAX_TEXT_LENGTH, extract_lemmas, strip_markup


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<p>One</p><p>T<b>w</b>o<br/>three&nbsp;&amp; four</p>", "One Two three & four"),
        ("<FONT size=3 color=#fff>a</FONT> <span style='x:y'>b</span><!-- c --><o:p></o:p>", "a b"),
        ("<style>p {}</style>a<script>if (a<b) {}</script>", "a"),
        ('See<img src="data:image/png;base64,AAAA" alt="a circle">here', "See a circle here"),
        ("**Bold**, `code` and [a link](https://example.org/x) www.example.org", "Bold, code and a link"),
        ("x<sup>2</sup> + H<sub>2</sub>O", "x^2 + H_2O"),
        ("<math><mfrac><mn>1</mn><mn>2</mn></mfrac><mo>+</mo><msup><mi>x</mi><mn>3</mn></msup></math>", "1/2+x^3"),
        (r"\(\frac{1}{2}\) of $$\sqrt{x}$$", r"1/2 of \sqrt{x}"),
        ("2³ and 3½ and −4", "2^3 and 3 1/2 and -4"),
        ("The __________ of 5", "The ___ of 5"),
    ],
)
def test_strip_markup_removes_markup(text, expected):
    assert strip_markup(text) == expected


@pytest.mark.parametrize(
    "formula",
    ["a<b and c>d", "if x<y and y=3 then z>2", "0<x<1", "2*3*4 = 2**3**1", "f[1](2)", "$5 or $6.50", "a_1 <= a_2"],
)
def test_strip_markup_preserves_formulas(formula):
    assert strip_markup(formula) == strip_markup(f"<p>{formula}</p>") == strip_markup(html.escape(formula)) == formula


def test_strip_markup_can_remove_digits():
    assert strip_markup("Add 3.5 to 1,000", keep_digits=False) == "Add to"


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("The mice weren't running.", "en", "mouse not run"),
        ("Is x-2 less than three, or 3.14%?", "en", "x - 2 less three or 3.14 %"),
        ("Two-sided triangles", "en", "two side triangle"),
        ("Die Dreiecke waren", "de", "der dreieck sein"),
        ("三角形 नमस्ते", "en", "三 角 形 नमस्ते"),
    ],
)
def test_extract_lemmas_handles_languages(text, language, expected):
    assert extract_lemmas(text, language) == expected.split()


@pytest.mark.parametrize("unit", ["word ", "<", '<a x="', "[", "](", "**a", "<!--", "&#", "<mi>", "\\frac{", "1.", "a"])
def test_long_text_is_truncated_quickly(unit):
    extract_lemmas("warm up")  # loads the dictionary
    start_time = time.process_time()
    text = strip_markup(unit * 50_000)
    extract_lemmas(text)
    assert len(text) <= MAX_TEXT_LENGTH
    assert time.process_time() - start_time < 5  # a backtracking pattern would take minutes


@given(st.lists(st.sampled_from([*"<>&;#/!-=\"' \n[]()*\\1aé三", "<p>", "</mi>", "<mfrac>", "<script>", "<![", "&#x"])))
def test_strip_markup_returns_one_line(parts):
    text = strip_markup("".join(parts))
    assert text == " ".join(text.split())
    assert all(word and " " not in word for word in extract_lemmas(text))
