"""Models out of the process: files, and source text in Python or C."""
