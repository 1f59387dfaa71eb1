"""A corrected retry answers a right guess at a stored secret as it answers a wrong one."""

import pytest
from jobshape.http._view import correcting
from support.forms import controls_of
from support.projects import closed
from support.serving import client_of, problem

TEXT = {"type": "string"}
HIDDEN = {"writeOnly": True}
RIGHT, WRONG = "hunter2-right", "hunter2-wrong"


def cancelled(app, job, data):
    return app.cancel(app.enqueue(job, data)[0].handle)[0]


def assert_same_answer(send):
    """Send both guesses, and return the first response."""
    responses = {guess: send(guess) for guess in (RIGHT, WRONG)}
    right, wrong = (
        (each.status_code, each.headers.get("location"), each.text.replace(guess, ""))
        for guess, each in responses.items()
    )
    assert right == wrong
    return responses[RIGHT]


def test_a_resent_correction_leads_to_the_retry_whatever_it_holds(memory, job_of):
    old = cancelled(memory, job_of(closed({"key": TEXT | HIDDEN})), {"key": RIGHT})
    client, path = client_of(memory), f"/queue/runs/{old}/correct"
    form = controls_of(client.get(path).text)
    assert "changed nothing" not in client.post(path, data=form).text
    retry = memory.get(old).retried_as

    def resend(guess):
        guessing = {k: guess if "unchanged secret" in v else v for k, v in form.items()}
        assert guessing != form
        return client.post(path, data=guessing, follow_redirects=False)

    assert assert_same_answer(resend).status_code == 303
    again = client.post(path, data=form)
    assert (again.url.path, "changed nothing" in again.text) == (f"/queue/runs/{retry}", True)
    for kind in ("input", "changes"):
        path = f"/runs/{old}/retry"
        problem(
            assert_same_answer(lambda g, k=kind, p=path: client.post(p, json={k: {"key": g}})), 409
        )
    assert len(memory.runs()) == 2


def test_the_slower_of_two_clicks_also_leads_to_the_retry(memory, job_of, monkeypatch):
    old = cancelled(memory, job_of(closed({"key": TEXT | HIDDEN})), {"key": RIGHT})
    client, path, retry = client_of(memory), f"/queue/runs/{old}/correct", correcting.retry
    monkeypatch.setattr(correcting, "retry", lambda *a, **k: memory.retry(old) and retry(*a, **k))
    response = client.post(path, data=controls_of(client.get(path).text))
    assert response.url.path == f"/queue/runs/{memory.get(old).retried_as}"


@pytest.mark.parametrize(
    "body",
    [
        lambda guess: {"changes": {"apiKeys.1": guess, "size": "wrong"}},
        lambda guess: {"changes": {"api_keys.1": guess, "size": "wrong"}},
        lambda guess: {"changes": {f"headers.{guess}.x": 1, "size": "wrong"}},
        lambda guess: {"input": {"apiKeys": ["<redacted>", guess], "size": "wrong"}},
        lambda guess: {"input": {"headers": {guess: "<redacted>"}}},
    ],
)
def test_a_correction_cannot_probe_the_parts_of_a_secret(memory, job_of, body):
    keys = {"type": "array", "items": TEXT, "uniqueItems": True}
    headers, size = {"type": "object"}, {"type": "integer"}
    job = job_of(closed({"apiKeys": keys | HIDDEN, "headers": headers | HIDDEN, "size": size}))
    data = {"apiKeys": [RIGHT], "headers": {RIGHT: "a"}}
    client, path = client_of(memory), f"/runs/{cancelled(memory, job, data)}/retry"
    problem(assert_same_answer(lambda guess: client.post(path, json=body(guess))), 422)
    whole = {"input": {"apiKeys": "<redacted>", "headers": "<redacted>"}}
    [new] = client.post(path, json=whole).json()["assignments"]
    assert memory.get(new["handle"], reveal=True).input.model_dump(mode="json") == data


def test_the_error_of_an_input_that_cannot_be_upgraded_does_not_redact_a_guess(memory, project):
    old = project.release(closed({"user": TEXT, "key": TEXT | HIDDEN}))
    path = f"/runs/{cancelled(memory, old, {'user': 'a', 'key': RIGHT})}/retry"
    memory.migrate(project.release(closed({"name": TEXT, "key": TEXT | HIDDEN}), version=2))
    client = client_of(memory)
    response = assert_same_answer(lambda guess: client.post(path, json={"changes": {guess: 1}}))
    assert (response.status_code, "user" in response.text) == (422, True)
