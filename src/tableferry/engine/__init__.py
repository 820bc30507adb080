"""Describe, plan, read, stage, check, publish. Nothing here knows a database by name."""
