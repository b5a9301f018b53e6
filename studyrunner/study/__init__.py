"""A study, apart from where it runs and where its results are kept.

Each part imports only those before it: `definition` reads the study file, `provenance` observes what the code uses,
`replication` computes, and `bind` turns a definition into the job that workers compute.
"""
