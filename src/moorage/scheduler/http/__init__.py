"""What the scheduler's HTTP servers share: listening, certificates and reading bodies."""
