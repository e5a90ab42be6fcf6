toolhost: 1
name: fuzzy-match
version: 1.0.0
description: Find the candidates that are nearest to a query, in spite of typing mistakes, case and spacing.
run:
  wasm: fuzzy-match.wasm
deterministic: true
input_schema:
  type: object
  required: [query, candidates]
  additionalProperties: false
  properties:
    query: {type: string, maxLength: 256}
    candidates: {type: array, items: {type: string}}
    limit: {type: integer, minimum: 1, maximum: 1000, description: "The most matches to return. 5 if left out."}
    min_similarity: {type: number, minimum: 0, maximum: 1, description: "0.5 if left out."}
output_schema:
  type: object
  required: [matches]
  properties:
    matches:
      type: array
      description: The nearest first.
      items:
        type: object
        required: [text, index, edits, similarity]
        properties:
          text: {type: string}
          index: {type: integer, description: "Its place among the candidates, from 0."}
          edits: {type: integer, description: "Characters added, removed, replaced or swapped."}
          similarity: {type: number, description: "From 0 to 1, which means the same."}
