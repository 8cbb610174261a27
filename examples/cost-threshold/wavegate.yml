version: 1

roles:
  finance: ["team:acme/finance"]

approvals:
  - count: 1
  - name: cost
    on_hold: true
    roles: [finance]

hooks:
  after-plan:
    - command: [.wavegate/check-cost, --prices, .wavegate/prices.json, --limit, "200", "{plan}"]
      per_root: true
      targets: ["prod/**"]
      on_failure: approve
      rule: cost
      timeout: 30s
