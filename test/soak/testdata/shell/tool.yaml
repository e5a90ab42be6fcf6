name: shell
run: {command: [sh, -c, 'eval "$(jq -r .script)"']}
grants: {filesystem: scratch}
limits: {memory: 64MiB, output: 1MiB, scratch: 8MiB, processes: 16, timeout: 30s}
