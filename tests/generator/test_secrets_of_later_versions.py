"""An older version hides what a later one marks as secret, whichever classes are shared."""

import pytest
from support.projects import closed

TEXT = {"type": "string"}
CARD, PLAIN = {"$ref": "shared/card.json"}, {"$ref": "shared/plain.json"}
SECRET = {"number": TEXT | {"writeOnly": True}}
CHANGES = {
    "in undeclared properties": (
        {"type": "object", "additionalProperties": PLAIN},
        closed({"a": PLAIN, "b": closed(SECRET)}),
    ),
    "an inline object became a shared one": (
        closed({"a": CARD, "b": closed({"number": TEXT})}),
        closed({"a": CARD, "b": CARD}),
    ),
    "one shared object became another": (
        closed({"a": CARD, "b": PLAIN}),
        closed({"a": CARD, "b": CARD}),
    ),
}


@pytest.mark.parametrize(("first", "second"), CHANGES.values(), ids=CHANGES)
def test_a_stored_value_is_hidden_once_its_place_is_secret(project, first, second):
    project.write("schema/shared/card.json", closed(SECRET))
    project.write("schema/shared/plain.json", closed({"number": TEXT}))
    project.release(first)
    [older] = project.release(second, version=2).older
    assert "4242" not in repr(older.model(b={"number": "4242"}))
