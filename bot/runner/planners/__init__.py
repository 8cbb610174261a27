"""The planners: OpenTofu, Terraform, Terragrunt and user-defined commands."""
