name: fetch
run: {wasm: fetch.wasm}
grants:
  egress:
    - {host: helpdesk.example, methods: [GET, POST], paths: [/v1/], secret: helpdesk_token}
    - {host: files.example}
