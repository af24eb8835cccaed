"""The platform: many users' pipelines and their results, behind one HTTP API."""
