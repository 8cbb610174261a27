version: 1
roots:
  - dir: db
    plan: [./migrate, plan, "{plan}"]
    apply: [./migrate, apply, "{plan}"]
