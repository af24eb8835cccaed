"""The web app: pages that call the same functions as the API, with the same caller."""
