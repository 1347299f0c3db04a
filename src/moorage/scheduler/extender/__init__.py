"""Serves an unchanged kube-scheduler as its extender, on the same ledger as the native path."""
