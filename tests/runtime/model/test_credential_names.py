"""Text under a credential's name is hidden from a model's repr and errors, with no mark."""

import json
import re
import traceback

import pytest
from jobshape.model import _redaction
from jobshape.model._credentials import is_credential
from jobshape.model._redaction import redact
from pydantic import ValidationError
from support.projects import closed

SECRET, UUID = "hunter2", "6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1"
TEXT, FREE, SHOWN = {"type": "string"}, {"type": "object"}, {"writeOnly": False}
TEXTS = {"type": "array", "items": TEXT}

CREDENTIALS = """
    password passwd pass_word passphrase db_password smtp_pass mysql_pwd password2 old_password
    password_confirmation password_hash secret client_secret secret_key secret_key_base secrets
    aws_secret_access_key api_key api_keys x_api_key api_key_staging private_key private_key_pem
    signing_key encryption_key license_key stripe_key token tokens access_token github_token
    refresh_token csrf_token token_value auth auth_header authorization proxy_authorization
    credentials credentials_json cookie set_cookie session session_id php_sess_id connect_sid
    csrf jwt bearer signature dsn sentry_dsn connection_string database_url n8n_api_key
    authorization_code dbpass dbpwd gpg_key rsa_key aes_key jwt_key token_dev token_sandbox
    mfa_code recovery_codes seed_phrase client_assertion
"""
OTHERS = """
    max_tokens token_count tokens_used password_min_length auth_type token_type token_url
    token_symbol token_id tokenizer next_page_token continuation_token stop_tokens author
    authority passenger passport bypass compass secretary secret_name secret_arn api_key_id
    password_file access_token_expires_at api_url api_version key cache_key idempotency_key
    sort_key public_key keywords monkey session_name email_signature cookie_policy
"""
SPELLINGS = [
    str,
    str.upper,
    lambda name: name.title().replace("_", "-"),
    lambda name: name.replace("_", "."),
    lambda name: re.sub("_(.)", lambda found: found[1].upper(), name),
    lambda name: name.title().replace("_", ""),
]


@pytest.mark.parametrize("spell", SPELLINGS)
def test_a_name_is_judged_alike_in_any_spelling(spell):
    assert [name for name in CREDENTIALS.split() if not is_credential(spell(name))] == []
    assert [name for name in OTHERS.split() if is_credential(spell(name))] == []


def test_a_name_needs_no_separators():
    names = "APIKEY APIKey APIKeys dbpassword accesstoken sessionid PHPSESSID csrfmiddlewaretoken"
    assert all(map(is_credential, names.split()))
    assert not any(map(is_credential, ["maxtokens", "SECRETNAME", "passwordminlength", ""]))


HIDDEN = {
    "property": (closed({"password": TEXT}), {"password": SECRET}),
    "alias": (closed({"X-Api-Key": TEXT}), {"X-Api-Key": SECRET}),
    "nullable": (closed({"token": {"type": ["string", "null"]}}), {"token": SECRET}),
    "untyped": (closed({"token": {}}), {"token": SECRET}),
    "list": (closed({"apiKeys": TEXTS}), {"apiKeys": [SECRET]}),
    "nested": (closed({"a": closed({"password": TEXT})}), {"a": {"password": SECRET}}),
    "inside": (closed({"auth": closed({"value": TEXT})}), {"auth": {"value": SECRET}}),
    "undeclared": ({"type": "object", "properties": {"a": TEXT}}, {"Password": SECRET}),
    "free-form": (closed({"a": FREE}), {"a": {"b": [1, {"PASSWORD": SECRET}]}}),
    "inside free-form": (closed({"a": FREE}), {"a": {"secrets": {"SLACK_URL": [SECRET]}}}),
    "map": (closed({"a": FREE | {"additionalProperties": TEXT}}), {"a": {"Cookie": SECRET}}),
    "below an opt-out": (closed({"a": closed({"pwd": TEXT}) | SHOWN}), {"a": {"pwd": SECRET}}),
}
VISIBLE = {
    "opt-out": (closed({"token": TEXT | SHOWN}), {"token": "seen"}),
    "opt-out by $ref": (
        closed({"token": {"$ref": "#/$defs/t"}}, **{"$defs": {"t": TEXT | SHOWN}}),
        {"token": "seen"},
    ),
    "opt-out of items": (closed({"tokens": TEXTS | {"items": TEXT | SHOWN}}), {"tokens": ["seen"]}),
    "opt-out of free-form data": (closed({"a": FREE | SHOWN}), {"a": {"b": {"token": "seen"}}}),
    "opt-out of undeclared keys": (FREE | SHOWN, {"token": "seen"}),
    "opt-out of a whole": (closed({"auth": closed({"a": TEXT}) | SHOWN}), {"auth": {"a": "seen"}}),
    "enum": (closed({"auth": {"enum": ["seen", "other"]}}), {"auth": "seen"}),
    "enum or object": (
        closed({"auth": {"anyOf": [{"const": "seen"}, closed({"a": TEXT})]}}),
        {"auth": "seen"},
    ),
    "numbers": (closed({"tokens": {}, "a": FREE}), {"tokens": 500, "a": {"secret": [True, None]}}),
    "settings": (closed({"a": FREE}), {"a": {"auth": {"type": "seen", "timeout": 30}}}),
    "empty text": (closed({"password": TEXT}), {"password": ""}),
}


@pytest.mark.parametrize(("schema", "data"), HIDDEN.values(), ids=HIDDEN)
def test_a_credential_is_dumped_but_not_shown(project, schema, data):
    job = project.model(schema).model_validate(data)
    assert "<redacted>" in repr(job)
    assert SECRET not in f"{job} {job!r}"
    shown = redact(job).model_dump(mode="json")
    assert shown == json.loads(json.dumps(data).replace(SECRET, "<redacted>"))
    assert job.model_dump() == data


@pytest.mark.parametrize(("schema", "data"), VISIBLE.values(), ids=VISIBLE)
def test_what_is_no_credential_is_shown(project, schema, data):
    job = project.model(schema).model_validate(data)
    assert "<redacted>" not in repr(job)
    assert redact(job) is job


def test_a_uuid_is_text_and_a_time_is_not(project):
    auth = closed({"id": TEXT | {"format": "uuid"}, "until": TEXT | {"format": "date"}})
    shown = repr(project.model(closed({"auth": auth}))(auth={"id": UUID, "until": "2031-01-01"}))
    assert (UUID in shown, "2031" in shown) == (False, True)


def test_an_error_quotes_no_credential_and_still_quotes_the_rest(project):
    short = TEXT | {"maxLength": 2}
    properties = {
        "password": short,
        "pin": short,
        "login": closed({"user": short, "apiKey": short}),
        "headers": FREE | {"additionalProperties": short},
        "settings": FREE,
        "token": short | SHOWN,
        "auth": {"enum": ["basic"]},
        "tokens": {"type": "integer", "maximum": 1},
    }
    data = {
        "password": SECRET,
        "pin": 987654,
        "login": {"user": "seen-1", "apiKey": SECRET},
        "headers": {"Accept": "seen-2", "Authorization": SECRET},
        "settings": json.dumps({"password": SECRET}),
        "token": "seen-3",
        "auth": "seen-4",
        "tokens": 500,
    }
    model = project.model(closed(properties))
    for given, quoted in (
        (json.dumps(data), set()),
        (data, {"seen-1", "seen-2", "seen-3", "seen-4", 500}),
    ):
        with pytest.raises(ValidationError) as raised:
            model.model_validate(given)
        assert {each["input"] for each in raised.value.errors()} == {"<redacted>", *quoted}
        assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_a_model_of_ordinary_text_is_not_searched(project, monkeypatch):
    job = project.model({"type": "object", "properties": {"a": TEXT}})(a="https://example.com")
    monkeypatch.setattr(_redaction, "_redact_model", None)
    assert redact(job) is job
