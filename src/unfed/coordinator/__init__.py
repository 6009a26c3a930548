"""A project as its coordinator works on it: the session, the cohort of sites, and lanes."""
