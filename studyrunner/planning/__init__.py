"""Planning a sample from a pilot's fit: what is simulated for each question, and the search for the number of persons.

Nothing here knows the runner. `api.planning` registers the study, and passes in a function that runs its conditions.
"""
