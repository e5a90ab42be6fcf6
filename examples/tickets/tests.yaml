toolhost: 1
cases:
  - name: follows the pages
    input: {status: open, limit: 2}
    http:
      - url: https://helpdesk.example/v1/tickets?status=open
        json: {tickets: [{id: 9, title: Printer on fire, status: open}], next: "/v1/tickets?status=open&after=9"}
      - url: https://helpdesk.example/v1/tickets?status=open&after=9
        json: {tickets: [{id: 7, title: Lost badge, status: open}, {id: 4, title: No coffee, status: open}]}
    output:
      tickets: [{id: 9, title: Printer on fire, status: open}, {id: 7, title: Lost badge, status: open}]
      more: true
  - name: cannot be led outside its grant
    input: {status: open}
    http:
      - url: https://helpdesk.example/v1/tickets?status=open
        json: {tickets: [], next: /v1/users}
    error: {code: tool_error, message: "no grant allows GET https://helpdesk.example/v1/users"}
  - name: reports the server's refusal
    input: {status: closed}
    http:
      - {url: "https://helpdesk.example/v1/tickets?status=closed", status: 401, body: bad token}
    error: {code: tool_error, message: "401 Unauthorized: bad token"}
