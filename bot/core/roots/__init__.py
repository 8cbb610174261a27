"""Roots, the selection of affected roots, patches and waves."""
