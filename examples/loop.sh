#!/usr/bin/env bash
# Embed each data set in turn, carrying on past a bad one: loop.sh OUT_DIR INPUT...
# `umapcli batch` does the same faster; a loop suits you when each file needs further steps of its own.
set -uo pipefail
out=$1
shift
status=0
taken=/
for input in "$@"; do
  name=$(basename "${input%.*}")
  if [[ $taken == */"$name"/* ]]; then
    echo "$input: an earlier input is also called $name. Rename one, or use umapcli batch." >&2
    status=1
    continue
  fi
  taken+=$name/
  umapcli run "$input" --seed 42 -o "$out/$name.parquet" --plot "$out/$name.png" || status=1
done
exit "$status"
