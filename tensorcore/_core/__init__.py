"""Devices, policy, storage and views. No arithmetic."""
