toolhost: 1
name: split-file
version: 1.0.0
description: Split a text file into parts of so many lines, and return the parts as files.
run:
  wasm: split-file.wasm
files: {in: [file], out: true}
