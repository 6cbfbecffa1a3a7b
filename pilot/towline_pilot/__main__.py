import sys

from towline_pilot.commands import main

sys.exit(main(sys.argv[1:]))
