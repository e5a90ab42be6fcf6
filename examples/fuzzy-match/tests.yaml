toolhost: 1
cases:
  - name: a swap is one edit, and case is none
    input: {query: Zürihc, candidates: [Munich, Geneva, ZÜRICH, Zurich]}
    output:
      matches:
        - {text: ZÜRICH, index: 2, edits: 1, similarity: 0.833}
        - {text: Zurich, index: 3, edits: 2, similarity: 0.667}
  - name: a limit
    input: {query: kitten, candidates: [sitting, mitten, ""], limit: 2, min_similarity: 0}
    output:
      matches:
        - {text: mitten, index: 1, edits: 1, similarity: 0.833}
        - {text: sitting, index: 0, edits: 3, similarity: 0.571}
  - name: a blank query
    input: {query: " ", candidates: []}
    error: invalid_input
