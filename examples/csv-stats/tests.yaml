toolhost: 1
cases:
  - name: sales
    files: {data: sales.csv}
    includes:
      rows: 8
      columns:
        - {name: region, type: text, distinct: 4}
        - {name: units, type: number, missing: 1, min: -1, max: 40, sum: 102}
        - {name: revenue, sum: 2080.41}
  - name: semicolons and decimal commas
    input:
      data: {name: prices.csv, text: "item;price\nnut;1,5\ngear;2,25\n"}
    includes:
      columns: [{name: price, sum: 3.75}]
