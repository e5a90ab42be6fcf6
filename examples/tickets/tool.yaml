toolhost: 1
name: tickets
version: 1.0.0
description: List the help desk's tickets that have a status, newest first.
run:
  wasm: tickets.wasm
idempotent: true
grants:
  egress:
    - {host: helpdesk.example, methods: [GET], paths: [/v1/tickets], secret: helpdesk_token}
