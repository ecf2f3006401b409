"""Bring data and base models into the store."""
