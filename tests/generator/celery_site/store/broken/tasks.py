from store.celeryconf import app


@app.task
def early():
    pass


raise RuntimeError("no licence key")
