"""Who is placed next, and where. No I/O."""
