#!/bin/sh
# split.sh READS: parts/00.fq, parts/01.fq and so on, with 1,000 reads of four lines in each.
set -eu
mkdir -p parts
split -l 4000 -d --additional-suffix=.fq "$1" parts/
