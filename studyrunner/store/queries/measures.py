from studyrunner.store.sql.measures import measures as measures
