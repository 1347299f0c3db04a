import pytest


def cases(names, table):
    """Parametrize a test by a table whose keys say what each row shows."""
    return pytest.mark.parametrize(names, table.values(), ids=list(table))
