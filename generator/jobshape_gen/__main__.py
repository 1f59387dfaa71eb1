from jobshape_gen.cli import app

app(prog_name="jobshape")
