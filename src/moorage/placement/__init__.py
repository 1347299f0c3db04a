"""The placement engine: pure decisions over an incremental ledger."""
