"""Mutation tests of the guards."""
