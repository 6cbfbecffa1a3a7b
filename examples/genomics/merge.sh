#!/bin/sh
# merge.sh FOLDER: its SAM files as one, sorted by position.
set -eu
printf '@HD\tVN:1.6\tSO:coordinate\n'
grep '^@SQ' "$1/00.sam"
grep -hv '^@' "$1"/*.sam | LC_ALL=C sort -k3,3 -k4,4n -k1,1
