#!/bin/sh
# Turns what `git describe` says into a version that dpkg and rpm accept, and sort in order:
#   v1.2.0-rc1 is 1.2.0~rc1, v1.2.0-3-gabc1234 is 1.2.0+3.gabc1234, and abc1234 or devel is 0.0.0+ that.
printf '%s\n' "${1:-devel}" | LC_ALL=C sed -E '
  s/^v([0-9]+\.)/\1/
  /^[0-9]+\.[0-9]/!s/^/0.0.0+/
  /\+/!s/-([0-9]+-g[0-9a-f]+(-dirty)?|dirty)$/+\1/
  s/^([0-9.]+)-/\1~/
  s/[^A-Za-z0-9.+~]/./g'
