toolhost: 1
callers:
  alice: sample-token-of-alice
  bob:
    - sample-token-of-bob
    - sha256:4bcdd4ed7ee8414dc9c6165458c8a45987ecaccb8f4d45cf236a577d112e0477
