toolhost: 1
name: search-archive
version: 1.0.0
description: Search the text files in a zip or tar archive for a pattern, and list the lines that match.
run:
  command: [bash, search.sh]
  image: base
files: {in: [archive]}
grants: {filesystem: scratch}
limits: {scratch: 256MiB, memory: 128MiB, timeout: 30s}
input_schema:
  type: object
  required: [archive, pattern]
  additionalProperties: false
  properties:
    archive: {type: string, description: "A zip, or a tar that is plain or compressed with gzip, bzip2, xz or zstd."}
    pattern: {type: string, minLength: 1, description: "An extended regular expression, as for grep -E."}
    ignore_case: {type: boolean, default: false}
    limit: {type: integer, minimum: 1, maximum: 1000, default: 100, description: "The most matches to list."}
output_schema:
  type: object
  required: [matches, truncated]
  properties:
    matches:
      type: array
      items:
        type: object
        required: [file, line, text]
        properties:
          file: {type: string}
          line: {type: integer}
          text: {type: string, description: "The line, cut to 500 characters."}
    truncated: {type: boolean, description: "There are more matches than the limit."}
