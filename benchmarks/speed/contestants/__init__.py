"""A script for each library, run in that library's own environment. Each takes the path of a job, in JSON."""
