"""The API. Each route is a plain function of a `Caller`, and checks its own permission."""
