"""Parsing plans into change sets, and their masking, digests and coverage."""
