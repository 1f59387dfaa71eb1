"""The archive's tables. docs/architecture.md says what each holds, and how large a partition gets.

Where a row has the columns `unfinished` and `ended`, readers prefer `ended`. So a late write cannot
undo an ending, even if it has a later timestamp because the clock was set back.
"""

TABLES = {
    "jobshape_runs": """(
        scope text, handle text, unfinished text, ended text, input text, owner text,
        PRIMARY KEY ((scope, handle)))""",
    "jobshape_assignments": """(
        scope text, handle text, page bigint, position int, unfinished text, ended text,
        unfinished_result text, ended_result text,
        PRIMARY KEY ((scope, handle, page), position))""",
    "jobshape_events": """(
        scope text, handle text, page bigint, sequence bigint, event text,
        PRIMARY KEY ((scope, handle, page), sequence))""",
    "jobshape_pages": """(
        scope text, handle text, kind text, page bigint,
        PRIMARY KEY ((scope, handle), kind, page))""",
    "jobshape_texts": """(
        scope text, handle text, digest text, piece int, content text,
        PRIMARY KEY ((scope, handle, digest, piece)))""",
    "jobshape_listing": """(
        scope text, period bigint, created bigint, number bigint, handle text,
        PRIMARY KEY ((scope, period), created, number, handle))
        WITH CLUSTERING ORDER BY (created DESC, number DESC, handle DESC)""",
    "jobshape_periods": """(
        scope text, period bigint,
        PRIMARY KEY (scope, period))
        WITH CLUSTERING ORDER BY (period DESC)""",
    "jobshape_handles": "(handle text PRIMARY KEY, scope text)",
    "jobshape_owners": "(owner text PRIMARY KEY)",
}
