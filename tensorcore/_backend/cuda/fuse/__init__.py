"""Fused functions."""
