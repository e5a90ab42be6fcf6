toolhost: 1
cases:
  - name: decimals are exact
    input: {expression: 0.1 + 0.2}
    output: {result: "0.3", exact: true}
  - name: integers keep every digit
    input: {expression: 2^100}
    output: {result: "1267650600228229401496703205376", exact: true}
  - name: a rounded result says so
    input: {expression: sqrt(2), precision: 10}
    output: {result: "1.414213562", exact: false}
  - name: division by zero
    input: {expression: 1/0}
    error: {code: invalid_input, message: zero}
