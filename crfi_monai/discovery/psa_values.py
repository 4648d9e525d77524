"""Parsing the concentrations and dates in the cells of a PSA table."""

import re
from collections.abc import Iterable
from datetime import date, timedelta
from enum import Enum

from crfi_monai.errors import InputError

_NG_PER_ML = {"ngml": 1.0, "ugl": 1.0, "mcgl": 1.0, "microgl": 1.0, "pgml": 0.001, "ngl": 0.001, "ngdl": 0.01}
_CONCENTRATION = re.compile(r"([<>≤≥]=?)?\s*\+?(\d*[.,]?\d+(?:e[+-]?\d+)?)\.?\s*([^\W\d].*)?")
_DIGIT_GROUPING = re.compile(r"^([1-9]\d?)(?: (\d{3})(?!\d)|,(\d{3})(?=\.\d)|\.(\d{3})(?=,\d))")
_AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_TIME_OF_DAY = re.compile(r"[ ,t]+\d{1,2}:\d\d.*")
_SPREADSHEET_EPOCH = date(1899, 12, 30)


class DateOrder(Enum):
    """The order of day and month in a numeric date that ends in the year."""

    DAY_FIRST = "day first"
    MONTH_FIRST = "month first"


def get_unit_factor(unit: str) -> float:
    """Return the factor that converts `unit` to ng/mL. Raise `InputError` for an unknown unit."""
    key = re.sub(r"[\W_]|per", "", unit.casefold()).replace("μ", "u")
    if key not in _NG_PER_ML:
        raise InputError(f"the unit {unit!r} is not supported. Use ng/mL, µg/L, pg/mL, ng/L or ng/dL.")
    return _NG_PER_ML[key]


def parse_concentration(text: str, stated_units: Iterable[str], *, has_decimal_commas: bool = False) -> float | None:
    """Return the concentration in ng/mL, or None for a bound such as `<0.1`.

    Args:
        text: a number with a decimal point or comma, optionally followed by a unit.
        stated_units: the units in the header and in a unit column. Without any unit, ng/mL is assumed.
        has_decimal_commas: whether the column uses decimal commas, so that the point in `1.500` could group digits.
    """
    text = _DIGIT_GROUPING.sub(r"\1\2\3\4", text)
    match = _CONCENTRATION.fullmatch(text.casefold())
    if match is None:
        raise InputError(f"cannot read the PSA {text!r}. Write a number with a decimal point, or leave it empty.")
    if (ambiguous := _AMBIGUOUS_NUMBER.fullmatch(match[2])) and (ambiguous[1] == "," or has_decimal_commas):
        raise InputError(f"the PSA {text!r} could have a thousands separator. Remove it, or write two decimals.")
    units = [unit for unit in (text[len(text) - len(match[3] or "") :], *stated_units) if unit]
    factors = {get_unit_factor(unit) for unit in units} or {1.0}
    if len(factors) > 1:
        raise InputError(f"the units {' and '.join(map(repr, units))} disagree. State one.")
    return None if match[1] else float(f"{float(match[2].replace(',', '.')) * factors.pop():.12g}")


def infer_date_order(texts: Iterable[str]) -> DateOrder | None:
    """Return the order that the dates of one column prove by a day over 12, or None if they prove none or both."""
    orders = set()
    for parts in map(_split_date, texts):
        if len(parts) == 3 and all(map(str.isdecimal, parts)) and len(parts[0]) <= 2:
            orders |= {DateOrder.DAY_FIRST} if int(parts[0]) > 12 else set()
            orders |= {DateOrder.MONTH_FIRST} if int(parts[1]) > 12 else set()
    return orders.pop() if len(orders) == 1 else None


def parse_date(text: str, order: DateOrder | None) -> str:
    """Return `text` as YYYYMMDD. Raise `InputError` if it is no date, or if it needs an `order` and that is None."""
    parts = _split_date(text)
    try:
        if len(parts) == 1 and len(parts[0]) == 5:
            return (_SPREADSHEET_EPOCH + timedelta(int(parts[0]))).strftime("%Y%m%d")
        if len(parts) == 1 and len(parts[0]) == 8:
            parts = [parts[0][:4], parts[0][4:6], parts[0][6:]]
        first, second, last = parts
        if len(first) == 4 and first.isdecimal():
            year, month, day = first, second, last
        elif not first.isdecimal():
            month, day, year = first, second, last
        elif not second.isdecimal() or int(first) == int(second) or int(first) > 12:
            day, month, year = first, second, last
        elif order is DateOrder.MONTH_FIRST or int(second) > 12:
            month, day, year = first, second, last
        elif order is DateOrder.DAY_FIRST:
            day, month, year = first, second, last
        else:
            raise InputError(f"the date {text!r} has an ambiguous day and month. Write dates as YYYY-MM-DD.")
        return date(_parse_year(year), _parse_month(month), int(day)).strftime("%Y%m%d")
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"cannot read the date {text!r}. Write dates as YYYY-MM-DD.") from error


def _split_date(text: str) -> list[str]:
    text = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*", "", text.casefold())
    return re.findall(r"\d+|[a-z]+", _TIME_OF_DAY.sub("", text))


def _parse_year(text: str) -> int:
    if len(text) == 2:
        return int(text) + (1900 if int(text) >= 80 else 2000)
    if not 1980 <= int(text) < 2100:
        raise ValueError(f"year {text} is out of range")
    return int(text)


def _parse_month(text: str) -> int:
    if text.isdecimal():
        return int(text)
    return [len(text) >= 3 and name.startswith(text) for name in _MONTHS].index(True) + 1
