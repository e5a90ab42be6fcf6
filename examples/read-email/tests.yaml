toolhost: 1
cases:
  - name: encoded headers, text and an attachment
    input: {extract: true}
    files: {message: sample.eml}
    includes:
      subject: Rechnung für März
      text: Viele Grüße
      attachments: [{name: ../march.csv, type: text/csv, bytes: 11}]
      files: [{name: 1-.._march.csv, text: "item,total\n"}]
  - name: not an email
    input: {message: {name: notes.txt, text: Buy milk.}}
    error: {code: tool_error, message: not an email}
