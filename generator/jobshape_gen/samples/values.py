"""Made-up values for formats and common property names.

Addresses and numbers come from the ranges that are reserved for documentation, so that a sample
that reaches a real handler contacts nobody.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator
from random import Random
from typing import Any, TypeVar

from jobshape_gen.compare.random_inputs import Steps
from jobshape_gen.names import snake

T = TypeVar("T")

NOUNS = (
    "amber", "birch", "cedar", "delta", "ember", "falcon", "garden", "harbor", "island", "juniper",
    "lantern", "maple", "north", "orchard", "pebble", "river", "summit", "timber", "valley",
    "willow",
)  # fmt: skip
_FIRST_NAMES = ("Ada", "Ben", "Chloe", "Diego", "Elif", "Farah", "Hugo", "Ines", "Kenji", "Noor")
_LAST_NAMES = ("Alvarez", "Berg", "Chen", "Dubois", "Haddad", "Novak", "Okafor", "Rossi", "Sato")
_SENTENCES = (
    "The monthly report is ready.",
    "Please check the attached details.",
    "Requested by the support team.",
    "Leave it at the front desk.",
    "Updated after the last review.",
)
_LATER = frozenset({
    "before", "deadline", "due", "end", "ended", "ends", "expire", "expiry", "finished", "max",
    "to", "until", "updated",
})  # fmt: skip

# Each key lists words of a property's name. Each value lists templates, one of each tuple being
# tried in turn, so that a schema that wants another spelling can still have a fitting value.
_TEXTS: dict[str, list[tuple[str, ...]]] = {
    "email mail recipient sender cc bcc": [("{first_lower}.{last_lower}@example.com",)],
    "url uri link href website homepage endpoint webhook": [("https://example.com/{noun}",)],
    "host hostname domain server": [("{noun}.example.com",)],
    "ip": [("192.0.2.{small}",)],
    "phone mobile tel fax": [("+120255501{two}",), ("202-555-01{two}",)],
    "first_name given_name firstname": [("{first}",)],
    "last_name family_name surname lastname": [("{last}",)],
    "username user_name login user": [("{first_lower}{two}",)],
    "full_name customer_name display_name author owner customer contact": [("{first} {last}",)],
    "company organization organisation vendor": [("{Noun} Trading",)],
    "street address line1": [("{small} {Noun} Street",)],
    "city": [("Lisbon", "Nairobi", "Osaka", "Toronto", "Utrecht")],
    "postcode zip postal_code zip_code": [("1{four}",)],
    "country country_code": [("DE", "FR", "JP", "US"), ("DEU", "FRA", "JPN", "USA"), ("de", "us")],
    "currency currency_code": [("EUR", "GBP", "JPY", "USD"), ("eur", "gbp", "jpy", "usd")],
    "locale language lang language_code": [("de", "en", "es", "fr", "ja"), ("de-DE", "en-US")],
    "timezone time_zone tz": [("America/New_York", "Asia/Tokyo", "Europe/Berlin")],
    "region": [("eu-west-1", "us-east-1", "ap-south-1")],
    "file filename file_name": [("{noun}.csv", "{noun}.pdf")],
    "path directory dir folder": [("data/{noun}",), ("/data/{noun}",)],
    "mime_type content_type media_type": [("application/pdf", "image/png", "text/csv")],
    "color colour": [("#1f77b4", "#2ca02c", "#d62728")],
    "version": [("1.{small}.0",)],
    "sku": [("SKU-{four}",)],
    "code": [("{NOUN}{two}",)],
    "slug key": [("{noun}-{other}",)],
    "title subject label headline": [("{Noun} {other} report", "Notes on {noun}")],
    "description message body text comment note reason summary content": [_SENTENCES],
    "password secret token api_key": [("example-{noun}-{four}",), ("Example-{Noun}-{four}!",)],
    "id ref reference": [("{owner}-{four}",), ("{owner}_{four}",), ("{four}",)],
    "name": [("{Noun} {Other}",), ("{noun}-{other}",)],
}
# Each value is the lowest and the highest number, and whether the number counts things.
_NUMBERS = {
    "id": (1000, 9999, True),
    "count quantity qty retry attempt page priority level rating version": (1, 5, True),
    "limit size batch": (10, 100, True),
    "price amount total cost balance fee": (5, 200, False),
    "cent": (500, 20_000, True),
    "percent percentage": (1, 100, False),
    "ratio rate probability fraction threshold": (0, 1, False),
    "timeout second ttl delay duration interval": (5, 120, True),
    "ms millisecond": (100, 5000, True),
    "minute hour day month": (1, 12, True),
    "year": (2025, 2030, True),
    "age": (18, 80, True),
    "port": (8000, 8999, True),
    "width height": (200, 1600, True),
    "lat latitude": (-60, 60, False),
    "lon lng longitude": (-120, 120, False),
    "timestamp": (1_893_456_000, 1_900_000_000, True),
}
_FORMATS = {
    "email idn-email": "{first_lower}.{last_lower}@example.com",
    "hostname idn-hostname": "{noun}.example.com",
    "uri iri url uri-reference iri-reference": "https://example.com/{noun}",
    "uri-template": "https://example.com/{noun}/{{id}}",
    "ipv4": "192.0.2.{small}",
    "ipv6": "2001:db8::{small}",
    "json-pointer": "/{noun}",
    "relative-json-pointer": "0/{noun}",
    "regex": "^{noun}",
}


def _by_word(table: dict[str, T]) -> dict[str, T]:
    return {word: value for words, value in table.items() for word in words.split()}


_TEXT_FOR, _NUMBER_FOR, _FORMAT_FOR = _by_word(_TEXTS), _by_word(_NUMBERS), _by_word(_FORMATS)


class Name:
    """The words of the last property name in a path. An array's items go by the array's name."""

    def __init__(self, path: Steps):
        last = next((each for each in reversed(path) if isinstance(each, str)), "")
        self.words = snake(last).split("_")

    def look_up(self, table: dict[str, T]) -> T | None:
        """Return the entry for the name's last known word, which is the noun in most names."""
        for end in range(len(self.words), 0, -1):
            for word in ("_".join(self.words[max(end - 2, 0) : end]), self.words[end - 1]):
                for singular in (word, word.removesuffix("s"), word.removesuffix("ies") + "y"):
                    if singular in table:
                        return table[singular]
        return None

    @property
    def is_upper_end(self) -> bool:
        """Whether the name is for the end of a range, whose value should exceed the start's."""
        return any(word in _LATER or word.removesuffix("s") in _LATER for word in self.words)


def texts(random: Random, name: Name) -> Iterator[str]:
    """Yield strings that suit a name, and then plain words in several spellings."""
    if name.words[-1] in ("at", "timestamp", "date", "uuid"):
        kind = name.words[-1] if name.words[-1] in ("date", "uuid") else "date-time"
        yield _COMPUTED[kind](random, name)
    for templates in name.look_up(_TEXT_FOR) or ():
        yield _filled(random, name, random.choice(templates))
    yield from (_filled(random, name, each) for each in ("{noun}", "{Noun}", "{NOUN}"))


def formatted(random: Random, name: Name, x_type: object, format: object) -> str | None:
    """Return a string with an `x-type` other than decimal, or in a format, if it is a known one."""
    if x_type == "time":
        return _clock(random, name)
    kind = "duration" if x_type == "timedelta" else str(format)
    if kind in _COMPUTED:
        return _COMPUTED[kind](random, name)
    return _filled(random, name, _FORMAT_FOR[kind]) if kind in _FORMAT_FOR else None


def decimal(random: Random, name: Name, digits: Any, places: Any, sign: Any) -> str:
    """Return a decimal within `x-digits`, `x-places` and `x-sign`, each of which may be None."""
    places = min(2, (digits or 3) - 1) if places is None else places
    shown = min(places, 4)
    low, high = (max(each * 10**shown, 1) for each in number_range(name)[:2])
    if digits and high >= (limit := 10 ** (digits - places + shown)):
        low, high = 1, limit - 1
    whole, part = divmod(random.randint(low, high), 10**shown)
    minus = "-" * (sign in ("negative", "non-positive"))
    return f"{minus}{whole}.{part:0{shown}}" if shown else f"{minus}{whole}"


def number_range(name: Name) -> tuple[int, int, bool]:
    """Return the lowest and highest number that suit a name, and whether it counts things."""
    low, high, is_count = name.look_up(_NUMBER_FOR) or (1, 100, False)
    middle = (low + high) // 2
    if name.is_upper_end:
        return min(middle + 1, high), high, is_count
    return low, middle if {"min", "start", "from"} & {*name.words} else high, is_count


def _filled(random: Random, name: Name, template: str) -> str:
    first, last = random.choice(_FIRST_NAMES), random.choice(_LAST_NAMES)
    noun, other = random.sample(NOUNS, 2)
    return template.format(
        first=first,
        first_lower=first.lower(),
        last=last,
        last_lower=last.lower(),
        noun=noun,
        Noun=noun.title(),
        NOUN=noun.upper(),
        other=other,
        Other=other.title(),
        owner=name.words[-2] if name.words[1:] else noun,
        small=random.randint(1, 99),
        two=random.randint(10, 99),
        four=random.randint(1000, 9999),
    )


def _date(random: Random, name: Name) -> str:
    is_birth = {"birth", "birthday", "birthdate", "born", "dob"} & {*name.words}
    year = random.randint(1960, 2000) if is_birth else 2030
    return f"{year}-{random.randint(1, 6) + 6 * name.is_upper_end:02}-{random.randint(1, 28):02}"


def _clock(random: Random, name: Name) -> str:
    return f"{random.randint(8, 12) + 5 * name.is_upper_end:02}:{random.randrange(0, 60, 15):02}:00"


_COMPUTED: dict[str, Callable[[Random, Name], str]] = {
    "date": _date,
    "date-time": lambda random, name: f"{_date(random, name)}T{_clock(random, name)}Z",
    "time": lambda random, name: f"{_clock(random, name)}Z",
    "duration": lambda random, name: random.choice(("PT30S", "PT5M", "PT15M", "PT2H", "P1D")),
    "uuid": lambda random, name: str(uuid.UUID(int=random.getrandbits(128), version=4)),
}
