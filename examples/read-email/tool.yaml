toolhost: 1
name: read-email
version: 1.0.0
description: Read a saved email (.eml), decoding its headers and text, and list or extract its attachments.
run:
  command: [python3, -S, main.py]
  image: python
files: {in: [message], out: true}
limits: {memory: 256MiB, timeout: 30s}
input_schema:
  type: object
  required: [message]
  additionalProperties: false
  properties:
    message: {type: string, description: "The .eml file."}
    extract: {type: boolean, description: "Also return each attachment as a file."}
output_schema:
  type: object
  required: [attachments]
  properties:
    from: {type: string}
    to: {type: string}
    cc: {type: string}
    subject: {type: string}
    date: {type: string}
    text: {type: string}
    html: {type: string}
    attachments:
      type: array
      items:
        type: object
        required: [name, type, bytes]
        properties:
          name: {type: string}
          type: {type: string}
          bytes: {type: integer}
