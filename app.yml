# The GitHub App's manifest. docs/github.md says how to register it, and what each permission is for.
name: Wavegate
description: Plans infrastructure pull requests, counts reviews of the plan, and applies it in waves.
public: false

# Replace the host in both with your server's.
url: https://wavegate.example.com
hook_attributes:
  url: https://wavegate.example.com/webhooks/github

default_permissions:
  contents: read # automerge needs write
  issues: write
  members: read
  merge_queues: read
  metadata: read
  pull_requests: write
  statuses: write

default_events:
  - issue_comment
  - merge_group
  - pull_request
  - pull_request_review
  - push
