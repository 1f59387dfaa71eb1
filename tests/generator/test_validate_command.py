"""`jobshape validate JOB FILE...`"""

import pytest
from support.projects import closed

GOOD, BAD = '{"to": ["a"]}', '{"to": ["a", 2], "cc": 1}'


@pytest.fixture
def validate(project):
    to = {"type": "array", "items": {"type": "string"}}
    project.write(
        "schema/Send-Mail.json",
        closed({"to": to, "key": {"maxLength": 1, "writeOnly": True}}, "to"),
    )

    def run(name, content):
        project.write(name, content)
        result = project.run("validate", "send_mail", name)
        return result.exit_code, result.stdout.splitlines()

    return run


def test_each_fault_of_a_document_has_its_line_and_path(validate, project):
    assert validate("in.json", '\n{\n  "to": [\n    2\n  ],\n  "key": "hunter2"\n}') == (
        1,
        [
            "in.json:4:5: to.0: Input should be a string",
            "in.json:6:3: key: Input is longer than 1 character",
        ],
    )
    assert project.files("generated") == {}


@pytest.mark.parametrize("name", ["in.jsonl", "in.json", "in.txt"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines_go_on_after_a_bad_line(validate, name, encoding):
    text = f'{GOOD}\r\n\r\n{{\r\n{BAD}\r\n[]\r\n{{"to": ["\u2028"]}}\r\n{{}}'
    assert validate(name, text.encode(encoding)) == (
        1,
        [
            f"{name}:3:2: the JSON ends too early; close each open bracket",
            f"{name}:4:14: to.1: Input should be a string",
            f"{name}:4:18: cc: Extra inputs are not permitted",
            f"{name}:5:1: Input should be an object",
            f"{name}:7:1: to: Field required",
        ],
    )


def test_valid_inputs_pass_from_files_and_standard_input(validate, project):
    assert validate("in.json", GOOD) == (0, [])
    result = project.run("validate", "Send-Mail", "in.json", "-", stdin=f"{GOOD}\n{GOOD}\n")
    assert (result.exit_code, result.output) == (0, "3 inputs: valid.\n")


def test_a_duplicate_key_warns(validate):
    code, lines = validate("in.json", '{"to": 1, "to": []}')
    assert (code, lines[0][:36]) == (0, 'in.json:1:11: warning: the key "to" ')


def test_a_line_past_the_limit_is_refused_and_the_next_is_read(validate, project):
    project.write("pyproject.toml", "[tool.jobshape]\nmax_input_bytes = 30")
    _, lines = validate("in.jsonl", f'{{"to": ["{"x" * 5000}"]}}\n{{}}')
    assert [line[:50] for line in lines] == [
        "in.jsonl:1:1: Input is past the limit of 30 bytes ",
        "in.jsonl:2:1: to: Field required",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "holds no input"), (b'{"to": ["\xe9"]}', "save the file as UTF-8")],
)
def test_a_file_with_nothing_readable_fails(validate, content, message):
    code, [line] = validate("in.json", content)
    assert (code, message in line) == (1, True)


@pytest.mark.usefixtures("validate")
def test_an_unknown_job_or_file_is_named(project):
    job, file = project.run("validate", "sendmail", "x"), project.run("validate", "send_mail", "x")
    assert (job.exit_code, file.exit_code) == (1, 1)
    assert 'there is no job "sendmail"; did you mean "send_mail"?' in job.output
    assert "x:1:1: cannot be read: No such file" in file.output


def test_a_bad_byte_is_located_and_other_lines_are_still_checked(validate):
    _, lines = validate("in.jsonl", b'{"to": []}\n{"to": ["\xe9"]}\n{}')
    assert lines == [
        "in.jsonl:2:10: this is not UTF-8; save the file as UTF-8",
        "in.jsonl:3:1: to: Field required",
    ]


@pytest.mark.parametrize("name", ["in.json", "in.jsonl"])
def test_each_item_of_an_array_is_an_input_with_its_own_position(validate, name):
    text = f'\n [{GOOD}, {BAD},\n  {{\n    "to": ["],\\"", 3]\n  }}, []\n]\n'
    assert validate(name, text) == (
        1,
        [
            f"{name}:2:31: to.1: Input should be a string",
            f"{name}:2:35: cc: Extra inputs are not permitted",
            f"{name}:4:20: to.1: Input should be a string",
            f"{name}:5:6: Input should be an object",
        ],
    )


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("[ ]", "1:1: holds no input"),
        (f"[{GOOD},\n]", "1:15: JSON allows no trailing comma"),
        (f"[{GOOD},,{GOOD}]", "1:16: there is no input before this comma"),
        (f"[{GOOD}", "1:15: the JSON ends too early"),
        ('[{"to": ["a"', "1:13: the JSON ends too early"),
        (f"[{GOOD} {GOOD}]", "1:16: invalid JSON"),
        (f"[{GOOD}]\n[{GOOD}]", "2:1: the file goes on after its array"),
    ],
)
def test_a_malformed_array_is_refused_at_the_place(validate, text, error):
    code, [line] = validate("in.json", text)
    assert (code, line[: len(error) + 8]) == (1, f"in.json:{error}")


@pytest.mark.parametrize("gap", [",", ",\n"])
@pytest.mark.usefixtures("validate")
def test_the_size_limit_applies_to_each_item_and_not_to_the_array(project, gap):
    project.write("pyproject.toml", "[tool.jobshape]\nmax_input_bytes = 30")
    result = project.run("validate", "send_mail", "-", stdin=f"[{gap.join([GOOD] * 6000)}]")
    assert (result.exit_code, result.output) == (0, "6,000 inputs: valid.\n")


@pytest.mark.usefixtures("validate")
def test_enqueue_takes_an_array(project):
    project.generate()
    project.write("in.json", [{"to": ["a"]}, {"to": ["b"]}])
    assert project.run("migrate").exit_code == 0
    result = project.run("enqueue", "send_mail", "in.json")
    assert (result.exit_code, result.stdout.count("queued")) == (0, 2), result.output


def test_a_duplicate_key_names_the_line_of_the_file(validate):
    _, [line] = validate("in.json", f'[{GOOD},\n{{"to": [],\n"to": []}}]')
    assert line.startswith('in.json:3:1: warning: the key "to" is a duplicate of the one on line 2')


def test_another_jobs_broken_schema_does_not_matter(validate, project):
    project.write("schema/other.json", "{")
    assert validate("in.json", GOOD) == (0, [])
