import sys

from moorage.launch.main import main

sys.exit(main(sys.argv[1:]))
