"""The ledger behind `ctx.publish`, which sends each record only when it has changed."""
