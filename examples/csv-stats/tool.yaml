toolhost: 1
name: csv-stats
version: 1.0.0
description: >-
  Summarise each column of a CSV file: the least, greatest, sum, mean and median
  of numbers, and the commonest values of text.
run:
  command: [python3, -S, main.py]
  image: python
files: {in: [data]}
limits: {memory: 256MiB, timeout: 30s}
input_schema:
  type: object
  required: [data]
  additionalProperties: false
  properties:
    data: {type: string, description: "The CSV file, with a header row."}
    delimiter: {type: string, minLength: 1, maxLength: 1, description: "What separates fields. Detected if left out."}
    decimal: {enum: [".", ","], description: "The decimal mark. Detected if left out."}
    encoding: {type: string, description: "Such as cp1251. If left out: UTF-8, UTF-16 or Windows-1252."}
output_schema:
  type: object
  required: [rows, columns]
  properties:
    rows: {type: integer, description: "Rows of data, not counting the header or blank rows."}
    columns:
      type: array
      items:
        type: object
        required: [name, type, count, missing]
        properties:
          name: {type: string}
          type: {enum: [number, text]}
          count: {type: integer}
          missing: {type: integer}
          min: {type: number}
          max: {type: number}
          sum: {type: number}
          mean: {type: number}
          median: {type: number}
          distinct: {type: integer}
          commonest: {type: array, items: {type: object}}
    notes: {type: array, items: {type: string}, description: "What was skipped or assumed."}
