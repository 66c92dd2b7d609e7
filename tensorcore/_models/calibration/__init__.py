"""Quantizing a model with data about its inputs."""
