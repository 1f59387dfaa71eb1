"""From the files in the schema folder to one checked, self-contained schema for each job."""
