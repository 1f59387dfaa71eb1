from store.celeryconf import app


class Backfill(app.Task):
    name = "backfill"

    def run(self, start: int = 0):
        pass

    def on_failure(self, *_):
        pass


app.register_task(Backfill())
