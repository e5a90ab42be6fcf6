toolhost: 1
cases:
  - name: headings and links, without scripts
    input:
      html: <h1>Title</h1><script>alert(1)</script><p>See <a href="/docs">the docs</a>.</p>
      base_url: https://example.com/
    output: {markdown: "# Title\n\nSee [the docs](https://example.com/docs)."}
  - name: the base must be absolute
    input: {html: <p>a</p>, base_url: docs}
    error: {code: invalid_input, message: base_url}
