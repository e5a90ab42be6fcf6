# Copy to .github/workflows/ in a repository that keeps its tools in tools/ and
# its policy in policy.yaml. Make the job a required check, and put tools.lock,
# policy.yaml and this file under CODEOWNERS.
name: Review tools
on: pull_request

permissions:
  contents: read
  pull-requests: write

jobs:
  review:
    runs-on: ubuntu-latest
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version: 1.26.8 # exactly the reviewers': a module's digest depends on it
      - name: Install toolhost
        run: go install github.com/toolhost/toolhost/cmd/toolhost@latest # pin the version that your workers run

      - name: Build the tools
        run: toolhost build tools

      - name: Say what the lock approves, and what it does not
        run: |
          # The base's policy, so that a pull request cannot name its own reviewers.
          git show "$BASE:policy.yaml" >"$RUNNER_TEMP/policy.yaml"
          # Exit status 1 means differences, which are what this step is for.
          toolhost review tools --base "$BASE" --format markdown >"$RUNNER_TEMP/1.md" || [ $? = 1 ]
          toolhost review tools --policy "$RUNNER_TEMP/policy.yaml" --format markdown >"$RUNNER_TEMP/2.md" || [ $? = 1 ]
          cat "$RUNNER_TEMP/1.md" "$RUNNER_TEMP/2.md" >>"$GITHUB_STEP_SUMMARY"

      - name: Comment
        # A fork's token cannot comment; the job's summary has the same text.
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/1.md"
          gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/2.md"

      - name: Fail on anything that is not approved
        run: toolhost review tools --policy "$RUNNER_TEMP/policy.yaml" --rebuild
