"""Numbers in text: the type that keeps their digits, and the marks that people write in them."""

from __future__ import annotations

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.spelling import Spelling, all_match
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.core.values.parse import parse
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import TEXT, roomy_decimal

INTEGER = r"0|-?[1-9]\d*"
_PLAIN = r"[\d.]+|-[0.]*[1-9][\d.]*|-0\.00+"  # `-0.00` is a rounded sum, and `-0.0` a float.
_FLOAT_DIGITS = 15
_MONEY_PLACES = 6
_DECIMAL_DIGITS = 38  # The most that every destination holds.
_MINUS = "\u2212"
_SPACES = " '\u00a0\u2019\u202f"


class NumberGuess:
    """Finds the type that keeps every digit of numbers in standard spelling."""

    def __init__(self) -> None:
        self._whole = self._scale = 0
        self._is_plain = True  # No exponent, NaN or negative zero, which call for a float.
        self._fits_integer = self._fits_float = self._prints_as_float = True

    def see(self, text: pa.Array, *, are_integers: bool = False) -> None:
        lengths = pc.binary_length(text)
        if are_integers:
            self._whole = max(self._whole, pc.max(lengths).as_py())
            if self._whole > 18:
                self._fits_integer = self._fits_integer and _fits(text, pa.int64())
        else:
            self._fits_integer = False
            self._is_plain = self._is_plain and all_match(text, _PLAIN)
            point = pc.find_substring(text, ".")
            whole = pc.if_else(pc.less(point, 0), lengths, point)
            self._whole = max(self._whole, pc.max(whole).as_py())
            self._scale = max(self._scale, pc.max(pc.subtract(lengths, whole)).as_py() - 1)

        doubtful = text.filter(pc.greater(lengths, _FLOAT_DIGITS)) if self._is_plain else text
        if len(doubtful) and self._fits_float and not _prints_as_float(doubtful):
            self._prints_as_float = False
            self._fits_float = _fits(doubtful, pa.float64())

    @property
    def type(self) -> pa.DataType | None:
        digits = self._whole + self._scale
        if self._fits_integer:
            return pa.int64()
        if not self._is_plain:
            return pa.float64() if self._fits_float else None
        if self._prints_as_float and digits > _FLOAT_DIGITS and self._scale > _MONEY_PLACES:
            return pa.float64()
        return roomy_decimal(self._whole, self._scale) if digits <= _DECIMAL_DIGITS else None


class Numbers(Spelling):
    """Numbers with this decimal mark. `007` and `+44` are codes, and so is `12E3`.

    :param is_strict: take no groups of digits, and no sign but a leading hyphen.
    :param is_asked: the user named the mark.
    """

    def __init__(self, mark: str, *, is_strict: bool = False, is_asked: bool = False) -> None:
        self.mark = mark
        self.has_mark = False
        self.has_groups = False
        self.has_spaces = False
        """Plain ones, as people type them. A spreadsheet's do not break."""
        self.has_address = False
        """A value such as 192.168.100.200."""
        self.has_brackets = False
        """Or a minus at the end. Among whole numbers, `(1)` is as likely a footnote."""
        self._separator = "," if mark == "." else "."
        self._has_odd_signs = False
        self._guess = NumberGuess()
        fraction = rf"[{mark}]\d+"
        self._plain = (
            rf"-?((0|[1-9]\d*)({fraction})?|{fraction})([eE][-+]\d{{1,3}})?"
            rf"|-?\d{fraction}[eE]\d{{1,3}}|NaN|nan|-?(Infinity|inf)"
        )
        whole = rf"(0|[1-9]\d*|[1-9]\d{{0,2}}([{self._separator}{_SPACES}]\d{{3}})+)"
        accountants = rf"\({whole}({fraction})?\)|{whole}({fraction})?-"
        self._any = f"{self._plain}|[-{_MINUS}]?{whole}({fraction})?|{accountants}"
        if is_asked and mark == ",":
            # `column_types` reads `+1.5` and `001.5` by itself, but not these.
            self._any += rf"|\+{whole}{fraction}|-?0+\d{{1,38}}{fraction}|\+\d{{1,3}}(\.\d{{3}})+"
        self._is_strict = is_strict and not is_asked

    def accepts(self, text: pa.Array) -> bool:
        if not all_match(text, self._plain):
            if self._is_strict or not all_match(text, self._any):
                return False
            self._has_odd_signs |= _any(text, f"^[(+{_MINUS}]|-$")
            self.has_brackets |= _any(text, "^[(]|-$")
            self.has_groups |= _any(text, f"[{self._separator}{_SPACES}]")
            self.has_spaces |= _any(text, " ")
            self.has_address |= _any(text, r"^\d{1,3}(\.[12]\d\d){3}$")
        self.has_mark = self.has_mark or _any(text, f"[{self.mark}]")
        has_comma = self.has_mark and self.mark == ","
        self.is_standard = not (has_comma or self.has_groups or self._has_odd_signs)
        text = text if self.is_standard else self.standard(text)
        self._guess.see(text, are_integers=all_match(text, INTEGER))
        return self._guess.type is not None

    def accept_integers(self, text: pa.Array) -> bool:
        """A short cut for values that are known to match `INTEGER`."""
        self._guess.see(text, are_integers=True)
        return self._guess.type is not None

    @property
    def type(self) -> pa.DataType:
        return self._guess.type

    def standard(self, text: pa.Array) -> pa.Array:
        if self._has_odd_signs:
            text = pc.ascii_ltrim(text, "+")
            text = pc.replace_substring_regex(
                text, rf"^\((.*)\)$|^(.*)-$|^{_MINUS}(.*)", r"-\1\2\3"
            )
        if self.has_groups:
            text = pc.replace_substring_regex(text, f"[{self._separator}{_SPACES}]", "")
        return pc.replace_substring(text, self.mark, ".")

    def write(self, values: pa.Array) -> pa.Array:
        text = to_text(values)
        return text if self.mark == "." else pc.replace_substring(text, ".", self.mark)


def _any(text: pa.Array, pattern: str) -> bool:
    return any(pc.match_substring_regex(part, pattern).true_count for part in (text[:8], text))


def _fits(text: pa.Array, type_: pa.DataType) -> bool:
    try:
        parse(text, type_)
    except Misfit:
        return False
    return True


def _prints_as_float(text: pa.Array) -> bool:
    shortest = text.cast(pa.float64()).cast(TEXT)
    differs = pc.not_equal(text, shortest)
    pairs = zip(text.filter(differs).to_pylist(), shortest.filter(differs).to_pylist(), strict=True)
    try:
        return all(b == "nan" or Decimal(a) == Decimal(b) for a, b in pairs)
    except ArithmeticError:  # An exponent too large even for a Decimal.
        return False
