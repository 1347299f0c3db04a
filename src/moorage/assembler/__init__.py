"""The service that starts an instance's pods together, and restarts them as one."""
