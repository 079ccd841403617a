"""Devices, resource limits, files and storage."""
