toolhost: 1
name: python
version: 1.0.0
description: >-
  Run a Python 3 program in a new virtual machine, with the standard library and no network.
  Returns what it printed, its exit status, and the files that it wrote in its working folder.
  Nothing is kept from one call to the next.
run:
  command: [python3, -B, main.py]
  image: python
trust: {runs_untrusted_code: true}
files: {in: [file], out: true}
limits: {memory: 256MiB, timeout: 30s, output: 1MiB}
input_schema:
  type: object
  required: [code]
  additionalProperties: false
  properties:
    code: {type: string, description: "The program. Print what you want to see."}
    stdin: {type: string, description: "What the program reads on its standard input."}
    file: {type: string, description: "A file for the program to read. It is at /in/NAME, which is also sys.argv[1]."}
output_schema:
  type: object
  required: [stdout, stderr, exit_status]
  properties:
    stdout: {type: string, description: "Bytes that are not UTF-8 are shown as \\xNN."}
    stderr: {type: string}
    exit_status: {type: integer, description: "0 for success; 128 plus the signal, if one ended the program."}
