import sys

from towline_pilot.guardian import guard
from towline_pilot.options import parse_options

sys.exit(guard(parse_options(sys.argv[1:])))
