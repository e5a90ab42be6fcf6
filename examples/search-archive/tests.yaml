toolhost: 1
cases:
  - name: a gzipped tar
    input:
      pattern: todo
      ignore_case: true
      archive: # notes.txt, with the lines "first" and "TODO: write more"
        name: notes.tar.gz
        base64: H4sIAAAAAAACA+3QMQrCQBCF4alzijlBmMgawdo+jRewWCGFWZgd0eMb0wgWWikK/9e84b1uphK5tnEN+Ryb9SktOXtOs9Xmcd/7rku2FjX5gnONg6uKl/LyB+/2P3UcvUazH3bDVi8+RtZT8dwIAAAAAAAAAAAAAAAAAOC33QCiQnNGACgAAA==
    output:
      matches: [{file: notes.txt, line: 2, text: "TODO: write more"}]
      truncated: false
  - name: not an archive
    input: {pattern: a, archive: {name: a.zip, text: plain text}}
    error: {code: tool_error, message: zip or tar}
