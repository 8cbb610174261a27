version: 3
automerge: true
parallel_plan: true
projects:
  - name: network
    dir: net
    terraform_distribution: opentofu
    terraform_version: v1.11.5
  - &app
    name: app-staging
    dir: app
    workspace: staging
    workflow: app
    terraform_version: 1.10.0
    execution_order_group: 1
    depends_on: [network]
    autoplan:
      when_modified: ["*.tf", "../modules/**/*.tf", "!**/*.md"]
  - <<: *app
    name: app-prod
    workspace: prod
    execution_order_group: 2
    apply_requirements: [approved, mergeable]
  - dir: live/dns
    workspace: live_dns
    workflow: terragrunt
workflows:
  app:
    plan:
      steps:
        - run: tflint --minimum-failure-severity=error
        - init:
            extra_args: ["-backend-config=backends/$WORKSPACE.hcl"]
        - plan:
            extra_args: ["-var-file '../common.tfvars'", "-lock=false"]
