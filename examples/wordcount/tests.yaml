toolhost: 1
cases:
  - name: a line
    input: {text: to be or not to be}
    output: {words: 6, lines: 1, characters: 18, bytes: 18}
  - name: characters are not bytes
    input: {text: "Zürich\r\n東京\n"}
    output: {words: 2, lines: 2, characters: 11, bytes: 16}
  - name: no text
    input: {text: ""}
    includes: {words: 0, lines: 0}
  - name: text is required
    error: {code: invalid_input, message: text}
