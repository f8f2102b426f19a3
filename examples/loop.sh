#!/usr/bin/env bash
# Embed each data set in turn, carrying on past a bad one: loop.sh OUT_DIR INPUT...
# `umapcli batch` does the same faster; a loop suits you when each file needs further steps of its own.
set -uo pipefail
out=$1
shift
status=0
for input in "$@"; do
  name=$(basename "${input%.*}")
  umapcli run "$input" --seed 42 -o "$out/$name.parquet" --plot "$out/$name.png" || status=1
done
exit "$status"
