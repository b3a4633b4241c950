"""Escaping of CSV text that a spreadsheet would evaluate, or convert to another type."""

import re

_MONTH = (
    "jan(?:uary?)?|feb(?:ruary?)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|o[ck]t(?:ober)?|nov(?:ember)?|de[cz](?:ember)?"
    "|m[aä]rz?|mrz|mai|ju[nl]i|janv|févr|mars|avr|juin|juil|août|déc|ene|abr|ago|dic"
)
"""Month names that spreadsheets parse in English, German, French and Spanish."""
_SHORT_INTEGER = r"(?:0|[1-9]\d{0,10})"  # Excel saves a longer one with an exponent
_CONVERTED = re.compile(
    rf"""'*(?:
        [=+\-@\t\r].*                                   # a formula
        | \s*(?:true|false|\#.*)\s*                     # a boolean or an error value
        | (?!{_SHORT_INTEGER}$)(?=.*\d)                 # a number, a date or a time
          (?:(?!')[\W\d] | (?>(?:{_MONTH})(?![a-z])) | (?<=\d)[et](?=[\d+-]) | [ap]m?$)+
    )""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


class LiteralText(str):
    """A cell that is known to hold text as it was typed, which no spreadsheet has converted."""


class UnescapedText(str):
    """A cell that had no apostrophe in the user's CSV file, such as a date."""


def escape_text(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would alter `text`.

    `UnescapedText` gets one only if it would be run as a formula.
    """
    if isinstance(text, UnescapedText) and re.match(r"[^=+\-@\t\r']|-[\d.,]+$", text):
        return text
    return f"'{text}" if _CONVERTED.fullmatch(text) else text


def unescape_text(text: str) -> str:
    """Undo `escape_text`. Text that was escaped is returned as `LiteralText`."""
    return LiteralText(text[1:]) if text[:1] == "'" and _CONVERTED.fullmatch(text) else text
