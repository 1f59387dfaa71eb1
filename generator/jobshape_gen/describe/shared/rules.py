"""Decides whether a use of a shared class only adds rules to it, and so can keep that class."""

from __future__ import annotations

from jobshape_gen.describe.nodes import KINDS, Node, Term, in_place, kinds_of
from jobshape_gen.describe.strings import string_kind
from jobshape_gen.secret_marks import is_secret

# With a subschema of their own, these keywords give types to values that the class may not declare.
_MEMBERS = (
    "additionalProperties", "items", "patternProperties", "prefixItems", "unevaluatedItems",
    "unevaluatedProperties",
)  # fmt: skip


def adds_only_rules(added: Term, base: Term) -> bool:
    """Return whether more subschemas leave the fields of the class for `base` as they are.

    They may reject values, which the enclosing model checks. They may not add a field, a type, a
    default or a secret, since only a class of their own could show that.
    """
    waiting, seen = [(added, base, True)], set[Node]()
    while waiting:
        extra, base, is_top = waiting.pop()
        declared = in_place(base)
        for node in set(in_place(extra)) - set(declared) - seen:
            seen.add(node)
            if any(isinstance(node.schema.get(each), dict | list) for each in _MEMBERS):
                return False
            if not is_top and _changes_field(node, base):
                return False
            for name in {*node.schema.get("properties", ()), *node.schema.get("required", ())}:
                inner = _declarations(declared, name)
                if not inner:
                    return False
                waiting.append((_declarations((node,), name), inner, False))
    return True


def _declarations(nodes: Term, name: str) -> Term:
    return tuple(n.at("properties", name) for n in nodes if name in n.schema.get("properties", ()))


def _changes_field(node: Node, base: Term) -> bool:
    return (
        not node.schema.keys().isdisjoint(("default", "writeOnly"))
        or is_secret(node.schema)
        or string_kind((node,)) not in ("string", string_kind(in_place(base)))
        or (len(kinds_of(base)) == len(KINDS) and len(node.kinds) < len(KINDS))
    )
