"""The archive's tables, whose cells hold JSON. Each SELECT reads one partition, of bounded size.

Where a row has the columns `unfinished` and `ended`, readers prefer `ended`. So a late write cannot
undo an ending, even if it has a later timestamp because the clock was set back.
"""

TABLES = {
    "jobshape_runs": """(
        scope text, handle text, unfinished text, ended text, input text, owner text,
        PRIMARY KEY ((scope, handle)))""",
    # Each target's state and result, with 250 targets to a page.
    "jobshape_assignments": """(
        scope text, handle text, page bigint, position int, unfinished text, ended text,
        unfinished_result text, ended_result text,
        PRIMARY KEY ((scope, handle, page), position))""",
    # The log from which attempts are rebuilt, with at most 4,096 events to a page.
    "jobshape_events": """(
        scope text, handle text, page bigint, sequence bigint, event text,
        PRIMARY KEY ((scope, handle, page), sequence))""",
    # Which pages of assignments and events a run has.
    "jobshape_pages": """(
        scope text, handle text, kind text, page bigint,
        PRIMARY KEY ((scope, handle), kind, page))""",
    # Any value over 16 kB, in pieces of at most 1 MB.
    "jobshape_texts": """(
        scope text, handle text, digest text, piece int, content text,
        PRIMARY KEY ((scope, handle, digest, piece)))""",
    # The order of a scope's runs, in periods of 10 minutes.
    "jobshape_listing": """(
        scope text, period bigint, created bigint, number bigint, handle text,
        PRIMARY KEY ((scope, period), created, number, handle))
        WITH CLUSTERING ORDER BY (created DESC, number DESC, handle DESC)""",
    # Which periods a scope has: at most 52,704 small rows a year.
    "jobshape_periods": """(
        scope text, period bigint,
        PRIMARY KEY (scope, period))
        WITH CLUSTERING ORDER BY (period DESC)""",
    "jobshape_handles": "(handle text PRIMARY KEY, scope text)",
    # The heartbeats of `memory://` processes.
    "jobshape_owners": "(owner text PRIMARY KEY)",
}
