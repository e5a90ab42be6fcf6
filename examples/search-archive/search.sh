#!/bin/bash
# Search the text files in a zip or tar archive. The archive may come from
# anyone: whatever it unpacks to stays in this call's sandbox.
set -euo pipefail

fail() {
  echo "$1" >&2
  exit 1
}

# Starting a program is slow in a sandbox, so one jq reads the whole request.
# Its @sh quotes each value.
archive='' pattern='' ignore_case='' limit=''
eval "$(jq -r '@sh "archive=\(.archive) pattern=\(.pattern) ignore_case=\(.ignore_case) limit=\(.limit // 100 | floor)"')"

mkdir /tmp/files
cd /tmp/files
# Go by the contents, since the name may say anything.
if [[ $(od -An -N4 -tx1 "$archive") =~ 50\ 4b\ 0[35]\ 0[46] ]]; then
  # The other unzip garbles UTF-8 names in many archives.
  busybox unzip -q -o "$archive" >&2 || fail "cannot unpack the zip; is it whole, and without a password?"
else
  tar -xf "$archive" --no-same-owner >&2 || fail "cannot unpack the archive; send a whole zip or tar"
fi
chmod -R u+rX .

options=(--extended-regexp --with-filename --line-number --null --binary-files=without-match "--max-count=$((limit + 1))")
if [[ $ignore_case == true ]]; then
  options+=(--ignore-case)
fi
grep "${options[@]}" -e "$pattern" /dev/null || (($? == 1)) || fail "the pattern is not an extended regular expression"

# Each match is ./FILE, a zero byte, LINE:TEXT and a line feed. Sorting makes the
# answer the same every time. Grep's status is of no interest from here on.
{ find . -type f -print0 | sort -z | xargs -0 -r grep "${options[@]}" -e "$pattern" -- || true; } |
  jq -Rnc --argjson limit "$limit" '
    [limit($limit + 1; inputs | split("\u0000") | select(length == 2))
      | (.[1] | split(":")) as $rest
      | {file: (.[0] | ltrimstr("./")), line: ($rest[0] | tonumber),
         text: ($rest[1:] | join(":") | ltrimstr("\ufeff") | rtrimstr("\r") | .[:500])}]
    | {matches: .[:$limit], truncated: (length > $limit)}'
