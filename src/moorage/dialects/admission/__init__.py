"""What the mutating webhook makes of a new pod, and how the API server is told to call it."""
