toolhost: 1
cases:
  - name: select
    input:
      filter: .[] | select(.price > $least) | .name
      input: [{name: nut, price: 2}, {name: gear, price: 12}]
      variables: {least: 10}
    output: {results: [gear]}
  - name: JSON Lines, with large integers
    input: {filter: . + 1, text: "1\n9007199254740992\n"}
    output: {results: [2, 9007199254740993]}
  - name: a filter that does not parse
    input: {filter: ".["}
    error: {code: invalid_input, message: filter}
