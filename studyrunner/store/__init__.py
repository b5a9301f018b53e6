"""The database of studies. Each part imports only those above it:

schema       the tables
sql/         the SQL of the views and of the performance measures
connection/  opening SQLite or Postgres, upgrading its schema, and locking a study
queries/     reading a stored study
writing/     what the coordinator stores
"""
