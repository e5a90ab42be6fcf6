toolhost: 1
name: cron
version: 1.0.0
description: List the next times, in UTC, at which a cron expression runs.
run:
  wasm: cron.wasm
input_schema:
  type: object
  required: [expression]
  additionalProperties: false
  properties:
    expression: {type: string, maxLength: 1000, description: "Five fields, such as '30 9 * * mon-fri', or a word such as @daily."}
    after: {type: string, description: "Such as 2030-01-31T09:00:00Z. Now if left out."}
    count: {type: integer, minimum: 1, maximum: 100, description: "5 if left out."}
output_schema:
  type: object
  required: [runs]
  properties:
    runs: {type: array, items: {type: string, format: date-time}}
