# A GitHub Actions workflow for a repository that keeps task files under tasks/. Save it in .github/workflows.
#
# It needs the variables ONBEAT_URL and ONBEAT_PACKAGE, which is the git URL of Onbeat with a commit, as pip takes it.
# The secret ONBEAT_VIEWER_KEY can change nothing, so pull requests may have it. Keep ONBEAT_ADMIN_KEY in the
# environment "production", and let only the main branch use that environment.
name: Tasks

on:
  pull_request:
    paths: ["tasks/**"]
  push:
    branches: [main]
    paths: ["tasks/**"]

permissions:
  contents: read

env:
  ONBEAT_URL: ${{ vars.ONBEAT_URL }}
  ONBEAT_PACKAGE: ${{ vars.ONBEAT_PACKAGE }}
  # --prune deletes this owner's tasks that are no longer in the files, so give each repository its own.
  OWNER: repo-${{ github.repository_id }}

defaults:
  run:
    shell: bash

jobs:
  review:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: pipx install "$ONBEAT_PACKAGE"
      - name: Show what would change
        env:
          ONBEAT_TOKEN: ${{ secrets.ONBEAT_VIEWER_KEY }}
        run: |
          # The exit code 2 only says that something would change. A bad task gives 1.
          status=0
          onbeat apply tasks --owner "$OWNER" --prune --dry-run > plan.txt 2>&1 || status=$?
          cat plan.txt
          sed 's/^/    /' plan.txt >> "$GITHUB_STEP_SUMMARY"
          [ "$status" = 0 ] || [ "$status" = 2 ]

  apply:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    environment: production
    # One at a time, so that two commits' changes are not mixed.
    concurrency: apply-tasks
    steps:
      - uses: actions/checkout@v4
      - run: pipx install "$ONBEAT_PACKAGE"
      - name: Apply
        env:
          ONBEAT_TOKEN: ${{ secrets.ONBEAT_ADMIN_KEY }}
        run: onbeat apply tasks --owner "$OWNER" --prune
