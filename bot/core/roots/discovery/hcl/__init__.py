"""An HCL parser and a partial evaluator for its expressions."""
