"""Matches the ids and times that an app makes anew on every run."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone
from typing import NamedTuple

from sharedgraph.errors import ConfigError
from sharedgraph.porting.trace import Call

_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
FORMS = {
    "id": "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "secret": r"\[redacted-[0-9a-f]{8}\]",
    "moment": r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?",
    "day": rf"\d{{4}}-\d\d-\d\d|\d\d?/\d\d?/\d{{4}}|(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
    rf"(?:{'|'.join(_MONTHS)})[a-z]* \d\d?,? \d{{4}}",
    "epoch": r"(?<!\d)[12]\d{9}(?:\d{3})?(?!\d)",
}
_PATTERNS = {kind: re.compile(form) for kind, form in FORMS.items()}
UUID = _PATTERNS["id"]
_ZONE = re.compile(r"(?:Z|[+-]\d\d:\d\d)$")

# A port may read the clock as it is imported, a little before or after this module.
_LAUNCHED = time.time() - 60
_SLACK = 1.0  # A time may be cut to whole seconds.


class Clock(NamedTuple):
    """When the JS run took place, in seconds since 1970, and its zone in minutes east of UTC."""

    launched: float
    started: float
    ended: float
    zone: int

    @classmethod
    def of(cls, call: Call) -> "Clock":
        return cls(call.launched / 1e3, call.started / 1e3, call.ended / 1e3, call.zone)


class Fresh:
    """Pairs each JS id with one Python id, and each JS time with the same time relative to the replay."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        own = {f"own{index}": pattern for index, pattern in enumerate(patterns)}
        try:
            self._patterns = {**_PATTERNS, **{kind: re.compile(form) for kind, form in own.items()}}
            self._token = re.compile(
                "|".join(f"(?P<{kind}>{form})" for kind, form in {**own, **FORMS}.items())
            )
        except re.error as error:
            raise ConfigError(
                f'The pattern of a fresh id is not valid: {error} in "{error.pattern!s}".'
            ) from None
        self._to_python: dict[str, str] = {}
        self._to_js: dict[str, str] = {}
        self._times: set[tuple[str, str]] = set()
        self.paired: list[str] = []  # The JS ids, in the order in which they were paired.
        self.begin(Clock(0, 0, 0, 0))

    def begin(self, clock: Clock) -> None:
        """The replay of a run starts now."""
        self._clock = clock
        self._started = time.time()

    def pair(self, js: str, python: str) -> None:
        if js not in self._to_python:
            self.paired.append(js)
        self._to_python[js] = python
        self._to_js[python] = js

    def unpair_after(self, count: int) -> None:
        while len(self.paired) > count:
            self._to_js.pop(self._to_python.pop(self.paired.pop()), None)

    def translate(self, text: str, given: bool = False) -> str:
        """JS text with the port's ids. In what is `given` to the port, any other id must stay as it is."""

        def swap(found: re.Match[str]) -> str:
            if given and found.lastgroup not in _NOT_IDS and found[0] not in self._to_python:
                self.pair(found[0], found[0])
            return self._to_python.get(found[0], found[0])

        return self._to_python.get(text) or self._token.sub(swap, text)

    def parting(self, js: str, python: str) -> tuple[int, int] | None:
        """Where in each the two texts part, or None if they differ only in what is fresh."""
        tokens = [token for token in self._token.finditer(js) if token[0]]
        ends = [*[token.start() for token in tokens], len(js)]
        here = there = 0
        for index, end in enumerate(ends):
            if not python.startswith(js[here:end], there):
                while python[there : there + 1] == js[here]:
                    here, there = here + 1, there + 1
                return here, there
            here, there = end, there + end - here
            if index == len(tokens):
                break
            token = tokens[index]
            other = self._counterpart(token, python, there, js[token.end() : ends[index + 1]])
            if other is None:
                return here, there
            here, there = token.end(), there + len(other)
        return None if there == len(python) else (here, there)

    def _counterpart(self, token: re.Match[str], python: str, start: int, following: str) -> str | None:
        js, kind = token[0], str(token.lastgroup)
        if kind == "secret":
            end = python.find(following, start + 1) if following else len(python)
            return python[start:end] if end > start else None
        found = self._patterns[kind].match(python, start)
        if found is None:
            return None
        other = found[0]
        if kind not in _NOT_IDS:
            if js not in self._to_python and other not in self._to_js:
                self.pair(js, other)
            return other if self._to_python.get(js) == other else None
        if js == other or (js, other) in self._times:
            return other
        with suppress(ValueError, OverflowError):  # It only looked like a time.
            if self._same_day(js, other) if kind == "day" else self._same_time(js, other):
                # Two readings of a clock may be equal on one side only, so times do not pair one to one.
                self._times.add((js, other))
                if kind == "epoch":
                    self._to_python[js] = other  # It may be part of an id.
                return other
        return None

    def _same_time(self, js: str, python: str) -> bool:
        if js.isdecimal() and len(js) != len(python):
            return False  # Seconds in place of milliseconds.
        if bool(_ZONE.search(js)) != bool(_ZONE.search(python)):
            return False  # The two would agree only on a machine that keeps UTC.
        was = seconds_of(js)
        is_ = seconds_of(python)
        now = time.time()
        clock = self._clock
        if was == is_ or (clock.launched - _SLACK <= was <= clock.ended and is_recent(is_)):
            return True
        # Such as "in an hour": it lies as far from the replay as it did from the recording.
        return self._started - clock.ended - _SLACK <= is_ - was <= now - clock.started + _SLACK

    def _same_day(self, js: str, python: str) -> bool:
        recorded = datetime.fromtimestamp(self._clock.started, timezone.utc)
        now = datetime.now(timezone.utc)
        thens = recorded.date(), (recorded + timedelta(minutes=self._clock.zone)).date()
        shifts = {today - then for today in (now.date(), now.astimezone().date()) for then in thens}
        alike = re.sub(r"\w+", "", js) == re.sub(r"\w+", "", python)
        return alike and _day(python) - _day(js) in shifts - {timedelta()}


_NOT_IDS = frozenset(FORMS.keys() - {"id"})


def is_recent(seconds: float) -> bool:
    """Whether this process may have read that time from the clock."""
    return _LAUNCHED <= seconds <= time.time()


def seconds_of(text: str) -> float:
    if text.isdecimal():
        return int(text) / (1000 if len(text) > 10 else 1)
    fraction = re.search(r"\.\d+", text)
    whole = datetime.fromisoformat(re.sub(r"\.\d+", "", text).replace("Z", "+00:00"))
    return whole.timestamp() + (float(fraction[0]) if fraction else 0)


def _day(text: str) -> date:
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if len(numbers) == 2:
        month = next(index for index, name in enumerate(_MONTHS, 1) if name in text)
        return date(numbers[1], month, numbers[0])
    return date(numbers[2], *numbers[:2]) if "/" in text else date(*numbers)
