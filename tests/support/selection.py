"""Decides which tests are `external` or `slow`, and so left out by `pytest --fast`.

Both are found from a test's fixtures, parameters and code. Where that fails, put the marker on
the test, or add the test to `SLOW`.
"""

import inspect
import os
import sys
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import pytest

TESTS = Path(__file__).parents[1]

# These are files and tests that take over a second although they start no process.
SLOW = (
    "test_state_machine.py",
    "test_random_schemas.py",
    "test_outages.py",
    "test_stalls.py",
    "test_no_generated_input_refutes_a_compatible_verdict",
    "test_an_ending_costs_the_same_with_10_or_10_000_predecessors",
    "test_no_small_array_or_object_refutes_a_compatible_verdict",
    "test_at_most_a_thousand_faults_are_reported",
    "test_a_change_of_daylight_saving_neither_drops_nor_repeats_a_tick",
    "test_running_out_of_steps_is_an_error_that_names_the_limit",
    "test_a_large_batch_of_coalescing_inputs_is_one_transaction",
    "test_unique_items_is_quick_on_large_integers",
    "test_a_schema_past_a_limit_is_refused_by_its_name",
    "test_older_drafts_keep_their_meaning",
    "test_a_body_names_ten_thousand_predecessors",
    "test_the_step_limit_is_for_the_whole_input",
    "test_a_backreference_gets_the_right_answer_under_not",
    "test_an_input_at_the_size_limit_fits_through_the_form",
    "test_a_length_in_another_subschema_is_reported_when_the_steps_run_out",
    "test_a_long_chain_of_definitions_generates",
    "test_until_idle_makes_three_tries_and_leaves_the_rest_to_a_later_worker",
    "test_no_event_is_dropped_while_the_receiver_is_down",
    "test_a_lease_is_renewed_while_a_handler_blocks_the_event_loop",
    "test_the_time_that_redaction_takes_does_not_time_an_attempt_out",
    "test_anything_but_a_scope_refuses_every_route",
    "test_the_retry_form_submitted_unchanged_gives_the_same_input",
    "test_workers_that_an_outage_held_up_do_not_reclaim_each_other",
    "test_a_cancel_from_another_process_reaches_the_running_handler",
    "test_runs_that_a_foreign_key_protects_hold_back_no_others",
    "test_the_second_branchs_sql_changes_nothing_and_its_replacement_works",
    "test_the_served_document_is_the_generated_one",
    "test_a_step_that_misses_a_case_is_shown_the_input",
    "test_a_batch_equals_its_requests_made_one_at_a_time",
    "test_lists_may_pass_the_parameter_limit_and_reach_older_versions",
    "test_an_unchanged_form_gives_each_valid_input_of_random_schemas",
    "test_a_widening_is_proved_and_its_reverse_is_refuted",
    "test_another_sites_page_changes_nothing",
    "test_no_event_is_lost_to_the_crash_of_the_worker_that_fed_it",
    "test_a_result_that_is_late_counts_for_nothing_even_if_the_worker_could_not_look",
    "test_filters_are_typed_by_the_jobs_columns",
    "test_a_correct_step_passes",
    "test_accepting_changes_no_output_and_every_file_agrees",
    "test_it_fails_alone",
    "test_alembic_stops_at_the_second_branchs_revision",
    "test_no_text_in_a_query_breaks_a_page",
    "test_a_run_that_cannot_be_upgraded_is_stranded_whole_until_its_step_is_fixed",
    "test_only_an_operator_gets_what_all_scopes_share",
)

# These files start first, so that no process is left with one of them at the end.
LONGEST = (
    "test_chaos.py",
    "test_formats.py",
    "test_deploy.py",
    "test_state_machine.py",
    "test_export.py",
    "test_ledger.py",
    "test_http_serve.py",
    "test_random_schemas.py",
    "test_lifecycle.py",
    "test_schedules.py",
    "test_celery.py",
)

_SERVERS = {"postgresql", "pgbouncer", "celery"}
_EXTERNAL_FIXTURES = {"browser", "postgres", "redis", "release_of"}
# Every helper that needs an installed program calls `unavailable` if the program is missing.
_EXTERNAL_WORDS = {"unavailable", "mypy", "pyright", "pre-commit", "gunicorn", "--types-only"}
_PROCESS_WORDS = {"subprocess", "processes", "fork"}

_ALLOWED_PROGRAMS = ("python", "git", "uname")


def add_markers(item):
    """Mark a test as `external` or `slow` if it is, and return whether it has either marker."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    given = [
        each
        for value in parameters.values()
        for each in (value if isinstance(value, list | tuple) else [value])
    ]
    functions = [*_own_functions(item), *(each for each in given if isinstance(each, FunctionType))]
    texts = {each for each in given if isinstance(each, str)}
    words, servers = texts.union(*map(_words, functions)), _SERVERS & texts
    if "url_of" in words:
        servers |= _SERVERS & words
    if servers or words & _EXTERNAL_WORDS or _EXTERNAL_FIXTURES & set(item.fixturenames):
        item.add_marker("external")
    elif (
        words & _PROCESS_WORDS
        or item.path.name in SLOW
        or item.originalname in SLOW
        or getattr(item.function, "is_hypothesis_test", False)
        or parameters.get("backend") == "sqlite"  # The same test runs on SQLite in memory.
    ):
        item.add_marker("slow")
    return any(mark.name in ("external", "slow") for mark in item.iter_markers())


def longest_files_first(item):
    """Return a sort key that keeps the order of the tests within each file."""
    return LONGEST.index(item.path.name) if item.path.name in LONGEST else len(LONGEST)


def _own_functions(item):
    """Yield a test's function and those of its fixtures that its own file defines.

    The shared fixtures are left out because they serve every backend, so only the test's
    parameters tell which servers they start.
    """
    yield inspect.unwrap(item.function)
    for name in item.fixturenames:
        if fixture := getattr(item.module, name, None):
            function = inspect.unwrap(fixture)
            if isinstance(function, FunctionType):
                yield function


@cache
def _words(function):
    """Return the names and strings in a function, and in the tests' helpers that it uses."""
    words, seen, waiting = set(), set(), [function]
    while waiting:
        function = waiting.pop()
        if function in seen or not Path(function.__code__.co_filename).is_relative_to(TESTS):
            continue
        seen.add(function)
        own = set(_words_of_code(function.__code__))
        words |= own
        used = [function.__globals__[name] for name in own & function.__globals__.keys()]
        for module in [each for each in used if isinstance(each, ModuleType)]:
            used += [vars(module)[name] for name in own & vars(module).keys()]
        helpers = (inspect.unwrap(each) for each in used if inspect.isroutine(each))
        waiting += [each for each in helpers if isinstance(each, FunctionType)]
    return words


def _words_of_code(code):
    yield from (*code.co_names, *code.co_varnames, *code.co_cellvars)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words_of_code(constant)
        else:
            values = constant if isinstance(constant, tuple) else (constant,)
            yield from (each for each in values if isinstance(each, str))


def refuse(what):
    pytest.fail(f"A fast test must not start {what}. Mark it with `pytest.mark.external`.")


def forbid_external_programs():
    """From now on, fail a test that starts a server, a browser, a compiler or an installer."""

    def check(event, arguments):
        if event == "subprocess.Popen":
            program, *rest = map(os.fsdecode, arguments[1])
            if not Path(program).name.startswith(_ALLOWED_PROGRAMS):
                refuse(program)
            if tools := {"build", "celery", "mypy", "pip", "venv"} & set(rest[:2]):
                refuse(*tools)

    sys.addaudithook(check)
