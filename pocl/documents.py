"""Reading a YAML file that a user wrote, with errors that name the line and the cure."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec
import yaml

from pocl_learning.errors import BadInput

T = TypeVar("T")

MAX_BYTES = 8 << 20
MAX_DEPTH = 20
MAX_VALUES = 1_000_000
# Where YAML needs a space: in the indentation, and after a key.
_NO_BREAK_SPACE = re.compile(rb"^[ -]*+(\w+:)?\xc2\xa0", re.MULTILINE)


@dataclass
class Document:
    """Values as plain Python, and the line that each came from, by its place: `rules[2].type`."""

    name: str
    folder: Path
    """Where relative paths start."""
    values: Any = None
    lines: dict[str, int] = field(default_factory=dict)
    overridden: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, path: Path) -> "Document":
        document = cls(str(path), path.absolute().parent)
        document.values = document._parse(read_limited(path), "")
        return document

    def override(self, assignments: Iterable[str]) -> None:
        """Apply `task.rounds=3`, where the right side is YAML."""
        for assignment in assignments:
            place, equals, text = assignment.partition("=")
            if not (place and equals):
                raise BadInput(f"--set {assignment}: write it as KEY=VALUE, like task.rounds=3")
            self.overridden.add(place)
            *parents, last = re.findall(r"[^.\[\]]+", place) or [place]
            node = self.values
            try:
                for key in parents:
                    node = node[int(key)] if isinstance(node, list) else node.setdefault(key, {})
                value = self._parse(text.encode(), place)
                node[int(last) if isinstance(node, list) else last] = value
            except (AttributeError, IndexError, TypeError, ValueError) as error:
                if isinstance(error, BadInput):
                    raise
                raise BadInput(f"--set {place}: {self.name} has no such place") from None

    def convert(self, kind: type[T]) -> T:
        try:
            return msgspec.convert(self.values, kind, strict=False, dec_hook=self._path)
        except msgspec.ValidationError as error:
            problem, _, place = str(error).partition(" - at `$")
            place = place.rstrip("`").removeprefix(".")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            self.refuse(f"{place}.{unknown[1]}".lstrip("."), _unknown(unknown[1], kind, place))
        if problem.startswith("Invalid enum value"):
            allowed = getattr(_describe(kind, place, "values"), "values", ())
            problem = f"{problem.split(' ', 3)[3]} is not one of {', '.join(map(str, allowed))}"
        problem = problem.replace("Object missing required field", "add the missing key")
        problem = problem.replace("Expected `bool`, got `str`", "write true or false")
        problem = re.sub(r"Expected `str` matching regex .*", _NAME_RULE, problem)
        return self.refuse(place, problem[0].lower() + problem[1:])

    def refuse(self, place: str, problem: str) -> NoReturn:
        if any(f"{place}.".startswith(f"{key}.") for key in self.overridden):
            raise BadInput(f"--set {place}: {problem}")
        found = place
        while found and found not in self.lines:
            found = re.sub(r"(^|[.\[])[^.\[]*$", "", found)
        where = f"{self.name}, line {self.lines[found]}" if found else self.name
        raise BadInput(f"{where}: {place}: {problem}" if place else f"{where}: {problem}")

    def locate(self, path: str) -> Path:
        return self.folder / Path(path).expanduser()

    def _path(self, kind: type, value: Any) -> Path:
        if kind is not Path or not isinstance(value, str):
            raise TypeError("expected a path")
        return self.locate(value)

    def _parse(self, text: bytes, place: str) -> Any:
        if space := _NO_BREAK_SPACE.search(text):
            number = text.count(b"\n", 0, space.start()) + 1
            raise BadInput(
                f"{self.name}, line {number}: has a no-break space, as text from a web page often"
                " does; replace each with an ordinary space"
            )
        try:
            node = yaml.compose(text, yaml.SafeLoader)
        except RecursionError:
            self.refuse(place, f"values may be nested {MAX_DEPTH} deep")
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            problem = f"{error.problem} {error.context or ''}".strip()
            raise BadInput(f"{self.name}{line}: this is not valid YAML: {problem}") from None
        except yaml.YAMLError:
            self.refuse(place, "this is not a text file in UTF-8: save it as such")
        return {} if node is None else self._build(node, place, 0)

    def _build(self, node: yaml.Node, place: str, depth: int) -> Any:
        """Scalars stay text until their key gives them a type, so `country: NO` is not false."""
        self.lines.setdefault(place, node.start_mark.line + 1)
        if depth > MAX_DEPTH or len(self.lines) > MAX_VALUES:
            self.refuse("", f"a file may have {MAX_VALUES} values, nested {MAX_DEPTH} deep")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self._build(v, f"{place}[{i}]", depth + 1) for i, v in enumerate(node.value)]
        values: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            inner = f"{place}.{key.value}".lstrip(".")
            self.lines[inner] = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                self.refuse(place, "a key must be a plain word")
            if key.value in values:
                self.refuse(inner, "this key is given twice: keep one")
            built = self._build(value, inner, depth + 1)
            if key.value == "<<" and isinstance(built, dict):
                merged = built
            else:
                values[key.value] = built
        return merged | values


_NAME_RULE = "a name has up to 64 letters, digits, dots, dashes and underscores, without spaces"


def read_limited(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}; check the path") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB")
    return data


def suggest(word: str, known: Sequence[str] | Mapping[str, object]) -> str:
    if close := difflib.get_close_matches(word, list(known), n=1):
        return f"did you mean {close[0]}?"
    return f"choose from {', '.join(list(known)[:40])}" if known else "there are none"


def _unknown(key: str, kind: type, place: str) -> str:
    keys = _keys(_describe(kind, place, "fields"))
    for block in _keys(_describe(kind, "", "fields")):
        if block != place and key in _keys(_describe(kind, block, "fields")):
            return f"this key belongs under `{block}`"
    return f"unknown key; {suggest(key, keys)}"


def _keys(struct: Any) -> list[str]:
    return [entry.encode_name for entry in getattr(struct, "fields", ())]


def _describe(kind: type, place: str, having: str) -> Any:
    """The type at a place. Of a union, the member that has the attribute that is needed next."""

    def member(info: Any, attribute: str) -> Any:
        return next((t for t in getattr(info, "types", [info]) if hasattr(t, attribute)), None)

    info: Any = msgspec.inspect.type_info(kind)
    for part in re.findall(r"\[[^\]]*\]|[^.\[]+", place):
        if part.startswith("["):
            attribute = "value_type" if part == "[...]" else "item_type"
            info = getattr(member(info, attribute), attribute, None)
        else:
            fields = getattr(member(info, "fields"), "fields", ())
            info = next((entry.type for entry in fields if entry.encode_name == part), None)
    return member(info, having)
