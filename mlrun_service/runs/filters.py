"""Parses AIP-160 filters into checked conditions on a run's fields."""

import functools
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from mlrun_service.runs import attributes, limits
from mlrun_service.runs.errors import InvalidArgument, quoted, suggest
from mlrun_service.runs.paths import QUOTED, is_quoted, unquote
from mlrun_service.runs.query_fields import FIELDS, Field, Kind, resolve

if TYPE_CHECKING:
    import lark

# OR binds tighter than AND, and a space means AND.
_GRAMMAR = rf"""
    ?all: any (_AND? any)*
    ?any: term (_OR term)*
    ?term: simple | (_NOT | "-") simple -> negation
    ?simple: restriction | "(" all ")"
    restriction: PATH (COMPARATOR VALUE)?

    _AND.2: /AND(?=[\s(]|$)/
    _OR.2: /OR(?=[\s(]|$)/
    _NOT.2: /NOT(?=[\s(]|$)/
    COMPARATOR: /<=|>=|!=|[<>=:]/
    PATH: /(?!-)(?:{QUOTED}|[^\s()<>=!:`"'])+/s
    VALUE: /{QUOTED}|[^\s()<>=!`"'][^\s()`"']*/s
    %ignore /\s+/
"""
_PARENTHESES = re.compile(rf"{QUOTED}|[()]", re.DOTALL)
_STAR_OR_TEXT = re.compile(r"\\(.)|(\*)|(.)", re.DOTALL)
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Compare:
    field: Field
    operator: str
    # A float is compared with an attribute's number, and a str with its text.
    value: str | int | float


@dataclass(frozen=True)
class Like:
    """The field's text is these pieces, in order, with anything between them."""

    field: Field
    pieces: tuple[str, ...]


@dataclass(frozen=True)
class Present:
    field: Field


@dataclass(frozen=True)
class Not:
    operand: "Condition"


@dataclass(frozen=True)
class AllOf:
    operands: tuple["Condition", ...]


@dataclass(frozen=True)
class AnyOf:
    operands: tuple["Condition", ...]


Condition = Compare | Like | Present | Not | AllOf | AnyOf


def parse_filter(text: str) -> Condition:
    if not text.strip():
        return AllOf(())
    try:
        _check_size(text)
        tree = _parse(text)
        if sum(1 for _ in tree.find_data("restriction")) > limits.FILTER_TERMS:
            raise ValueError(f"it has over {limits.FILTER_TERMS} terms. Split the query.")
        return _condition(tree)
    except ValueError as error:
        raise InvalidArgument("filter", str(error)) from None


def _check_size(text: str) -> None:
    if len(text) > limits.FILTER_CHARS:
        raise ValueError(f"it is over {limits.FILTER_CHARS} characters long. Split the query.")
    if "\0" in text:
        raise ValueError("it contains a NUL character. Remove it.")
    depth = 0
    for token in _PARENTHESES.findall(text):
        depth += (token == "(") - (token == ")")
        if depth > limits.FILTER_DEPTH:
            raise ValueError(f"it nests over {limits.FILTER_DEPTH} deep. Flatten it.")


@functools.cache
def _parser() -> "lark.Lark":
    import lark

    return lark.Lark(_GRAMMAR, start="all", parser="lalr")


def _parse(text: str) -> "lark.Tree[Any]":
    import lark

    try:
        return _parser().parse(text)
    except lark.UnexpectedInput as error:
        ended = isinstance(error, lark.UnexpectedToken) and error.token.type == "$END"
        problem = "it ends early" if ended else f"cannot read {quoted(text[error.pos_in_stream :])}"
        raise ValueError(
            f'{problem}. Write terms such as labels.team = "a b", with = != < <= > >= or :,'
            " and join them with AND, OR, NOT and parentheses."
        ) from None


def _condition(tree: "lark.Tree[Any]") -> Condition:
    if tree.data == "restriction":
        words = [str(token) for token in tree.children]
        return _search(*words) if len(words) == 1 else _restriction(*words)
    operands = tuple(_condition(child) for child in tree.children)
    if tree.data == "negation":
        return Not(*operands)
    return AllOf(operands) if tree.data == "all" else AnyOf(operands)


def _search(word: str) -> Condition:
    """A bare word is looked for in the run's id and display name."""
    if word.upper() in ("AND", "OR", "NOT", "&&", "||", "IN", "LIKE"):
        raise ValueError(
            f"{word!r} is not an operator here. Join terms with AND, OR and NOT, in capitals."
        )
    pieces = ("", *_pieces(word), "")
    return AnyOf((Like(FIELDS["run_id"], pieces), Like(FIELDS["display_name"], pieces)))


def _restriction(path: str, operator: str, literal: str) -> Condition:
    if operator == ":" and literal == "*":
        return Present(resolve(attributes.FRAMEWORK if path == "spec" else path))
    if operator == ":" and (path in attributes.MAPS or path == "metrics"):
        return Present(resolve(f"{path}.{literal}"))
    field = resolve(path)
    if operator == ":":
        if field.kind is Kind.TEXT:
            return Like(field, ("", *_pieces(literal), ""))
        operator = "="
    if operator == "!=":
        differs = Not(_comparison(path, field, "=", literal))
        # What a run lacks is neither equal nor unequal to anything.
        can_lack = field.is_attribute or field.kind is Kind.TIME
        return AllOf((Present(field), differs)) if can_lack else differs
    return _comparison(path, field, operator, literal)


def _comparison(path: str, field: Field, operator: str, literal: str) -> Condition:
    text = unquote(literal)
    if field.kind is Kind.ENUM:
        if operator != "=":
            raise ValueError(f"{path} has no order. Compare it with = or !=.")
        if text not in field.enum_values:
            raise ValueError(f"{path} is never {quoted(text)}. {suggest(text, field.enum_values)}")
        return Compare(field, operator, field.enum_values[text])
    if field.kind is Kind.TIME:
        return Compare(field, operator, _microseconds(path, text))
    if field.kind in (Kind.NUMBER, Kind.DURATION):
        return Compare(field, operator, _measure(path, field, operator, text))
    if field.kind is not Kind.TEXT and (number := attributes.as_number(text)) is not None:
        # Long ids and seeds that differ can be the same float.
        as_typed = field.kind is Kind.LABEL or is_quoted(literal) or abs(number) >= 2**53
        if operator != "=" or not as_typed:
            return Compare(field, operator, number)
    if operator == "=" and len(pieces := _pieces(literal)) > 1:
        return Like(field, pieces)
    if operator == "=" and field.name == "etag":
        text = '"' + text.strip('"') + '"'
    if operator == "=" and not text and field.kind is Kind.TEXT:
        return Not(Present(field))
    return Compare(field, operator, text)


def _pieces(literal: str) -> tuple[str, ...]:
    """The text between a literal's wildcards. In quotes, a backslash makes a star plain."""
    if not is_quoted(literal):
        return tuple(literal.split("*"))
    if literal.startswith("`"):
        return (unquote(literal),)
    pieces = [""]
    for escaped, star, plain in _STAR_OR_TEXT.findall(literal[1:-1]):
        if star:
            pieces.append("")
        pieces[-1] += escaped + plain
    return tuple(pieces)


def _measure(path: str, field: Field, operator: str, text: str) -> float | str:
    number = attributes.as_number(text.removesuffix("s") if field.kind is Kind.DURATION else text)
    if number is not None:
        return number
    if operator == "=" and text.lower() in ("nan", "inf", "-inf"):
        return text.lower()
    example = "1.5s" if field.kind is Kind.DURATION else "0.9"
    raise ValueError(f"{path} is a number, and {quoted(text)} is not. Write one like {example}.")


def _microseconds(path: str, text: str) -> int:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise ValueError(
            f"{path} is a time, and {quoted(text)} is not one with a zone."
            ' Write it like "2027-01-31T09:00:00Z".'
        )
    return (moment - _EPOCH) // timedelta(microseconds=1)
