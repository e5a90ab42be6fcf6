# The operator's policy; docs/review.md has its keys. Name your reviewers' keys
# here, or whoever may publish may approve.
toolhost: 1
limits: {memory: 128MiB, timeout: 45s}
