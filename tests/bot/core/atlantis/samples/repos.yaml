repos:
  - id: /.*/
    apply_requirements: [approved]
    allowed_overrides: [workflow, apply_requirements]
workflows:
  terragrunt:
    plan:
      steps:
        - env: {name: TF_IN_AUTOMATION, value: "true"}
        - run:
            command: terragrunt plan -input=false -out=$PLANFILE
            output: hide
    apply:
      steps:
        - run: terragrunt apply $PLANFILE
