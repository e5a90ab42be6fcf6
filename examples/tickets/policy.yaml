# The operator's side of this tool's grant. Pass it as --policy.
toolhost: 1
secrets:
  helpdesk_token:
    env: HELPDESK_TOKEN
    prefix: Bearer
    tools: [tickets]
    hosts: [helpdesk.example]
