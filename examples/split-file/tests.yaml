toolhost: 1
cases:
  - name: every part gets the header
    input:
      file: {name: rows.csv, text: "n\n1\n2\n3\n"}
      lines: 2
      header: true
    output:
      parts: 2
      files:
        - {name: rows-001.csv, text: "n\n1\n2\n"}
        - {name: rows-002.csv, text: "n\n3\n"}
  - name: a part has at least one line
    input: {file: {name: a.txt, text: a}, lines: 0}
    error: {code: invalid_input, message: lines}
