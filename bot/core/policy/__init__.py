"""Policy evaluation: CEL decision tables and Rego results."""
