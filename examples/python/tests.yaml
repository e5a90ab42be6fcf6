toolhost: 1
cases:
  - name: prints
    input: {code: "print(6*7)"}
    includes: {stdout: "42\n", stderr: "", exit_status: 0}
  - name: reads and writes files
    input:
      code: "import sys\nout = open('loud.txt', 'w')\nout.write(open(sys.argv[1]).read().upper() + input())"
      stdin: "!"
      file: {name: quiet.txt, text: hello}
    includes: {exit_status: 0, files: [{name: loud.txt, text: "HELLO!"}]}
  - name: an exception is a result
    input: {code: "x = 0\n1 / x"}
    includes:
      exit_status: 1
      stderr: "Traceback (most recent call last):\n  File \"<code>\", line 2, in <module>\n    1 / x\n    ~~^~~\nZeroDivisionError: division by zero\n"
  - name: exits, and leaves a process running
    input: {code: "import os, time\nos.write(1, b'\\xff')\nif os.fork() == 0: time.sleep(300)\nexit(3)"}
    includes: {stdout: '\xff', exit_status: 3}
  - name: endless output
    input: {code: "while True: print('.' * 4096)"}
    error: output_limit
