toolhost: 1
cases:
  - name: a changed line
    input: {old: "a\nb\n", new: "a\nc\n", name: notes.txt}
    output:
      added: 1
      removed: 1
      diff: |
        --- a/notes.txt
        +++ b/notes.txt
        @@ -1,2 +1,2 @@
         a
        -b
        +c
  - name: line endings can be ignored
    input: {old: "a\r\n", new: "a\n", ignore_line_endings: true}
    output: {diff: "", added: 0, removed: 0}
