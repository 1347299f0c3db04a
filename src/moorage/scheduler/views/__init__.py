"""What `why`, `status` and the dashboard show, from a snapshot of their own."""
