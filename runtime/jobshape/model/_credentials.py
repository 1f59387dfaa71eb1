"""The rules for what is a credential: text under certain names, and a password in a URL."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ._nodes import Node, in_place

_LONGEST_NAME = 100  # Only the end of a longer key is read, which bounds the time and the cache.
_WORD = re.compile("[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# The patterns below match a name's words, in lower case and joined by spaces. Most of the spaces
# are optional, since a name such as APIKEY does not show where its words end.

# These mean a credential wherever they are in a name, as in `password_confirmation`.
_ANYWHERE = re.compile(
    r"""
    pass\ ?(word|wd|phrase|code) | secret(?!ar) | credential | \bcreds\b
    | (access|api|auth|bearer|refresh)\ ?token | seed\ ?phrase
    | \b(auth|authori[sz]ation|mfa|recovery|t?otp)\ ?code
    | ( access | account | admin | api | \bapp | application | auth | client | consumer | cryption
      | deploy | hmac | licen[cs]e | master | priv | private | server | service | session | shared
      | signing | ssh | subscription | webhook | \baes | gpg | jwt | pgp | \brsa
      | anthropic | \baws | mailgun | open\ ?ai | send\ ?grid | stripe
      )\ ?keys?\b
    """,
    re.VERBOSE,
)
# These mean a credential only at a name's end: `github_token` is one, and `token_symbol` is not.
_AT_THE_END = re.compile(
    r"""
    ( token | cookie | authori[sz]ation | signature
    | \b( o?auth | authentication | bearer | csrf | xsrf | cv[cv] | dsn | jwt | t?otp | pass | pin
        | pwd? | db(pass|pwd?) | conn(ection)?\ ?str(ing)? | (database|db)\ ?ur[il]
        | saml\ ?(assertion|response) | client\ ?assertion
        )
    )s?
    ( \ ?( b | base | data | dev | hash | header | json | live | new | old | prod | sandbox
         | staging | str | string | test | text | value
         )
    )*$
    """,
    re.VERBOSE,
)
# A session's identifier is a credential, but not a `checkout_session_id` or the like.
_SESSION = re.compile(r"(aiohttp|j|php|user|x)? ?sess(ion)?( ?id)?|(connect )?sid")
# These names count, describe or point to a credential, or use one of its words in another sense.
_NOT_ITSELF = re.compile(
    r"""
    ^(has|is)\b
    | \b(completion | input | max | min | n | new | num | output | prompt | total)\ ?tokens$
    | (\b|password|secret|key|token|credentials?)
      ( alg | algorithm | arn | at | count | date | days | enabled | endpoint | env | expiration
      | expires | expiry | field | file | format | id | kind | label | len | length | lifetime
      | limit | location | (max|min)length | method | mode | name | path | policy | prefix
      | provider | ref | region | scheme | scope | source | status | subject | template | time
      | timeout | ttl | type | (?<!database\ )(?<!db\ )ur[il] | var | version
      )s?$
    | \b( bos | continuation | eos | idempotency | next | pad | page | pagination | special | stop
        | sync
        )\ ?tokens?$
    | \b(e\ ?mail|function|mail|method)\ ?signatures?$
    """,
    re.VERBOSE,
)
# Inside a credential, only these are not part of it.
_DESCRIBES = re.compile(r"(^(name|provider)|\b(kind|method|mode|scheme|type))$")
_NAME_BEFORE_A_VALUE = re.compile(r"""(?<![\w.-])([\w.-]++)[\\"']*+\s*+[:=]""")
_NAME_OF_A_PAIR = re.compile(r"""(?i:name|key)[\\"']++\s*+:[\s\\"']++([^\\"']{1,100})""")

URL_PASSWORD = re.compile(
    r"""
    (?P<before>
        ://(?P<user>[^\s/?#:\[]*+): (?![0-9]+[/?#,;"')>])  # These digits are a port.
      | [?&;](?i:password)=
    )
    (?P<password>
        # People often leave a password unescaped, so it may have any character.
        (?(user) (?:(?!://)[^\s@])++ (?:@[^\s/@]*+)* (?=@) | [^\s&;#]++ )
    )
    """,
    re.VERBOSE,
)
"""Matches a password in text that has a URL. Try `has_url_password` first, which is quicker."""

PAIRS = {"value": ("name", "key"), "Value": ("Name", "Key"), "ParameterValue": ("ParameterKey",)}
"""The key of the value in an object such as `{"name": ..., "value": ...}`, and of its name."""


def is_credential(name: str, inside: bool = False) -> bool:
    """Return whether the text under a name is a credential.

    Args:
        name: The name of a property or a key, in any case and with any separators.
        inside: Whether the object that has this name is itself under a credential's name.
    """
    return _is_credential(name[-_LONGEST_NAME:], inside)


@lru_cache(maxsize=8192)
def _is_credential(name: str, inside: bool) -> bool:
    words = " ".join(_WORD.findall(name)).lower()
    if inside:
        return not _DESCRIBES.search(words)
    if _SESSION.fullmatch(words):
        return True
    is_named = _ANYWHERE.search(words) or _AT_THE_END.search(words)
    return bool(is_named) and not _NOT_ITSELF.search(words)


def leads_to_credential(
    path: Iterable[object], exempt: Container[str] = (), inside: bool = False
) -> bool:
    """Return whether the text at a path is a credential. No name in `exempt` makes it one."""
    for step in path:
        if isinstance(step, str):
            inside = step not in exempt and is_credential(step, inside)
    return inside


def is_paired_credential(owner: Mapping[Any, Any], key: object) -> bool:
    """Return whether a key holds the value of a pair whose name is a credential's."""
    names = (owner.get(each) for each in PAIRS.get(str(key), ()))
    return any(isinstance(each, str) and is_credential(each) for each in names)


def has_url_password(text: str) -> bool:
    """Return whether text has a URL with a password, before its host or as a parameter."""
    if "://" not in text or ("@" not in text and "password=" not in text.lower()):
        return False
    return bool(URL_PASSWORD.search(text))


def mentions_credential(text: str) -> bool:
    """Return whether text has a URL's password, or gives a value to a credential's name."""
    names = (*_NAME_BEFORE_A_VALUE.findall(text), *_NAME_OF_A_PAIR.findall(text))
    return has_url_password(text) or any(map(is_credential, names))


def opts_out(nodes: Iterable[Node]) -> bool:
    """Return whether these subschemas say `writeOnly: false` of a value, or of all its items."""
    seen: set[Node] = set()
    while found := set(in_place(nodes)) - seen:
        if any(each.schema.get("writeOnly") is False for each in found):
            return True
        seen |= found
        nodes = [
            inner
            for each in found
            if "properties" not in each.schema
            for inner in each.under("items") + each.under("additionalProperties")
        ]
    return False


def property_opts_out(owners: Iterable[Node], name: str) -> bool:
    """Return whether an object's subschemas say `writeOnly: false` of one of its properties."""
    return opts_out(each for owner in in_place(owners) for each in owner.for_property(name))


def extras_opt_out(owners: Sequence[Node]) -> bool:
    """Return whether an object's subschemas say `writeOnly: false` of its undeclared properties."""
    others = (each for owner in in_place(owners) for each in owner.under("additionalProperties"))
    return opts_out(owners) or opts_out(others)
