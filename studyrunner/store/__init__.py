"""The database: its tables, the coordinator's writes, and the SQL that turns results into tables."""
