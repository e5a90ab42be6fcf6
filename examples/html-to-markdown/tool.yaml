toolhost: 1
name: html-to-markdown
version: 1.0.0
description: >-
  Convert HTML to Markdown. Keeps headings, links, images, lists, tables and code, and drops scripts,
  styles and the page's head. Takes the HTML itself, and fetches nothing.
run:
  wasm: html-to-markdown.wasm
limits:
  memory: 256MiB
  fuel: 30_000_000_000
  timeout: 60s
