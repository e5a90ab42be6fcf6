toolhost: 1
cases:
  - name: working days
    input: {expression: "30 9 * * mon-fri", after: "2030-01-04T09:30:00Z", count: 2}
    output: {runs: ["2030-01-07T09:30:00Z", "2030-01-08T09:30:00Z"]}
  - name: steps, and a time with an offset
    input: {expression: "*/20 0 * * *", after: "2030-01-01T02:25:00+02:00", count: 2}
    output: {runs: ["2030-01-01T00:40:00Z", "2030-01-02T00:00:00Z"]}
  - name: either kind of day
    input: {expression: "0 0 8 * 7", after: "2030-01-01", count: 3}
    output: {runs: ["2030-01-06T00:00:00Z", "2030-01-08T00:00:00Z", "2030-01-13T00:00:00Z"]}
  - name: leap days
    input: {expression: "0 0 29 feb *", after: "2096-03-01", count: 1}
    output: {runs: ["2104-02-29T00:00:00Z"]}
  - name: never
    input: {expression: "0 0 30 2 *"}
    error: {code: invalid_input, message: never runs}
  - name: out of range
    input: {expression: "0 24 * * *"}
    error: {code: invalid_input, message: must be from 0 to 23}
  - name: no such day
    input: {expression: "@daily", after: "2030-02-30"}
    error: {code: invalid_input, message: is not a time}
