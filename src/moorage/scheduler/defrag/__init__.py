"""Moving pods so that waiting work fits."""
