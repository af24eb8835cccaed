"""Alembic's scripts. Each change of `tables.py` needs one."""
