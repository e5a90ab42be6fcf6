toolhost: 1
name: calculator
version: 1.0.0
description: >-
  Evaluate arithmetic with exact decimals: 0.1 + 0.2 is 0.3, and integers keep every digit. Has
  + - * / ^, % (remainder), parentheses, pi, e, and abs, ceil, floor, round(x, places), min, max,
  sqrt, exp, ln and log10. The result says whether it is exact or was rounded.
run:
  wasm: calculator.wasm
limits:
  fuel: 10_000_000_000
  timeout: 30s
