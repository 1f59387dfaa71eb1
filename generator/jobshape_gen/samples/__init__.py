"""Valid, readable inputs for a job, for `jobshape sample`, tests and documentation."""

from jobshape_gen.samples.building import NoSample, example_input, samples

__all__ = ["NoSample", "example_input", "samples"]
