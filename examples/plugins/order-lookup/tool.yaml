toolhost: 1
name: order-lookup
version: 1.0.0
description: Look up an order's status, total and date by its reference.
run:
  plugin: order-lookup.plugin
input_schema:
  type: object
  required: [reference]
  additionalProperties: false
  properties:
    reference: {type: string, minLength: 1, maxLength: 64, description: "The order's reference, such as A-1001."}
output_schema:
  type: object
  required: [found]
  properties:
    found: {type: boolean}
    order:
      type: object
      required: [status, total_cents, placed_at]
      properties:
        status: {type: string}
        total_cents: {type: integer}
        placed_at: {type: string, format: date-time}
idempotent: true
trust: {source: first-party, runs_untrusted_code: false, data: ordinary}
limits: {timeout: 5s}
