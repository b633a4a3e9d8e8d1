"""Servicers: authenticate, call once, map errors."""
