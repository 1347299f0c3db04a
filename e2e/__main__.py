"""`python -m e2e [PYTEST ARGUMENTS]`"""

import sys

from e2e.rig.enclosure import run_enclosed
from moorage.model.errors import MoorageError

try:
    sys.exit(run_enclosed([sys.executable, "-m", "pytest", "--override-ini=testpaths=e2e", *sys.argv[1:]]))
except MoorageError as error:
    sys.exit(f"error: {error}")
