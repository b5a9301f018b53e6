from studyrunner.store.sql.columns import Selection as Selection
