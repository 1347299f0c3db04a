"""The checks. Each is a pure function from the facts to its findings."""
