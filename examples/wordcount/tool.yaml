toolhost: 1
name: wordcount
version: 1.0.0
description: Count the words, lines, characters and bytes in a text. Words are separated by white space.
run:
  wasm: wordcount.wasm
