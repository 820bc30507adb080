"""A stand-in for Oracle: seerdb speaks the wire protocol to python-oracledb and runs the SQL on PostgreSQL 17."""
