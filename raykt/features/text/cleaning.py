"""Strips markup from a text and lemmatizes it, as in section 4 of Sartoni's thesis, but preserving the math."""

import re
import unicodedata
from functools import cache
from html.parser import HTMLParser
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import regex

MAX_TEXT_LENGTH = 10_000  # characters of plain text; the rest is truncated

_BLOCK_TAGS = (
    "blockquote body br caption center dd div dl dt figcaption figure h[1-6] head hr html img li ol p pre section "
    "table tbody td tfoot th thead title tr ul"
)
_INLINE_TAGS = (
    "a abbr annotation b big code em font i input ins kbd label m[a-z]{1,10} mark o:p s script semantics small span "
    "strike strong style sub sup tt u var"
)
_KNOWN_TAGS = "|".join(f"{_BLOCK_TAGS} {_INLINE_TAGS}".split())
# "a<b and c>d" is math, so an opening tag must have a quoted attribute, or a name from HTML or MathML.
_TAG_PATTERN = re.compile(
    r"""(<!doctype[^<>]*+>|</[a-z][\w:-]*+\s*+>|<[a-z][\w:-]*+\s[^<>=]*+=\s*+(?:"[^"]*+"|'[^']*+')[^<>]*+>"""
    rf"|<(?:{_KNOWN_TAGS})(?:\s*+/?|\s++[a-z-]{{2,}}=[^<>]*+)>)",
    re.IGNORECASE,
)
_COMMENT_PATTERN = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_BLOCK_TAG_PATTERN = re.compile("|".join(_BLOCK_TAGS.split()))
_HIDDEN_TAGS = ("script", "style", "annotation", "title")
_PREFIX_OPERATORS = {"sup": "^", "sub": "_", "msqrt": "√"}
_INFIX_OPERATORS = {"mfrac": "/", "msup": "^", "msub": "_"}  # between a MathML element's two children
_MARKUP_SUBSTITUTIONS = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in (
        (r"!?\[([^\[\]]*+)\]\((?:https?:|www\.|/|\./|[\w-]++\.[a-z]{3,4}\))[^()\s]*+\)?", r"\1"),  # links and images
        (r"\b(?:https?://|www\.)\S++", " "),
        (r"(?<![\w)*])\*\*(?=\S)([^*]++)\*\*(?![\w(])", r"\1"),  # bold, but not 2**3**4
        (r"^#{1,6} |`++|\$\$|\\[()\[\]]|\\(?:left|right|displaystyle)\b", " "),
        (r"\\[dt]?frac\{(\w++)\}\{(\w++)\}", r"\1/\2"),
        (r"_{3,}+", "___"),  # the length of a blank is uninformative
    )
]
_NEGATION_PATTERN = re.compile("n['\u2019]t\\b")
_SUPERSCRIPT_PATTERN = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ]+")
_FRACTION_PATTERN = re.compile("[¼-¾⅐-⅞]")
# Only function words. Standard lists also contain mathematical words such as "not", "less", "between" and "three".
_STOP_WORDS = (
    "a an the this that these those be am is are was were been being do does did have has had i you he she it we they "
    "me him her us them my your his its our their of to in on at by for with from as and but so then than there which "
    "who whom will would shall should can could may might please"
)


class _TextExtractor(HTMLParser):
    """Collects the text that a browser would render."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._hidden_depth = 0
        self._operator_stack: list[str] = []  # per open MathML element, the operator after its next child

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _HIDDEN_TAGS:
            self._hidden_depth += 1
        self.handle_data(" " if _BLOCK_TAG_PATTERN.fullmatch(tag) else _PREFIX_OPERATORS.get(tag, ""))
        if tag == "img":
            self.handle_data(f"{dict(attrs).get('alt') or ''} ")
        if tag.startswith("m"):
            self._operator_stack.append(_INFIX_OPERATORS.get(tag, ""))

    def handle_endtag(self, tag: str) -> None:
        if tag in _HIDDEN_TAGS and self._hidden_depth:
            self._hidden_depth -= 1
        self.handle_data(" " if _BLOCK_TAG_PATTERN.fullmatch(tag) else "")
        if tag.startswith("m") and len(self._operator_stack) > 1:
            self._operator_stack.pop()
            self.handle_data(self._operator_stack.pop())
            self._operator_stack.append("")

    def handle_data(self, data: str) -> None:
        if not self._hidden_depth:
            self.parts.append(data)


def strip_markup(text: str, keep_digits: bool = True) -> str:
    """Return `text` as one line, without HTML, Markdown, links and LaTeX delimiters."""
    parts = _TAG_PATTERN.split(_COMMENT_PATTERN.sub("", text))  # tags are at the odd indices
    parser = _TextExtractor()
    parser.feed("".join(part if index % 2 else part.replace("<", "&lt;") for index, part in enumerate(parts)))
    parser.close()
    text = "".join(parser.parts)
    for pattern, replacement in _MARKUP_SUBSTITUTIONS:
        text = pattern.sub(replacement, text)
    text = _FRACTION_PATTERN.sub(r" \g<0>", _SUPERSCRIPT_PATTERN.sub(r"^\g<0>", text))  # NFKC would turn 2³ into 23
    text = unicodedata.normalize("NFKC", text).translate({0x2044: "/", 0x2212: "-", 0x200B: None, 0xAD: None})
    if not keep_digits:
        text = re.sub(r"\d++(?:[.,]\d++)*+", " ", text)
    return " ".join(text.split())[:MAX_TEXT_LENGTH]


@cache
def _compile_token_pattern() -> "regex.Pattern[str]":
    """Match a number, a word or a math symbol. In scripts without spaces, each character is a word."""
    import regex

    unspaced = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
    word = rf"[[\p{{L}}\p{{M}}]--[{unspaced}]]++"
    symbol = r"[\p{S}%*/]|(?<!\p{L}{2})-|-(?!\p{L})"  # a hyphen inside a word is not a minus sign
    return regex.compile(rf"(?V1)\d++(?:[.,]\d++)*+|(?=[{unspaced}])\X|{word}(?:['\u2019]{word})?|{symbol}")


def extract_lemmas(text: str, language: str = "en") -> list[str]:
    """Return the lowercase lemmas of the plain `text`. In English, stop words are removed."""
    from simplemma import lemmatize

    stop_words = set(_STOP_WORDS.split() if language == "en" else ())
    all_tokens = _compile_token_pattern().findall(_NEGATION_PATTERN.sub(" not", text.lower()))
    tokens = (token for token in all_tokens if token not in stop_words)
    lemmas = (lemmatize(token, language).lower() if token[0].isalpha() else token for token in tokens)
    return [lemma for lemma in lemmas if lemma not in stop_words]
