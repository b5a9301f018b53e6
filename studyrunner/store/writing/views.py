from studyrunner.store.sql.views import ALPHA as ALPHA
