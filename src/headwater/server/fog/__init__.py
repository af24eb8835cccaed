"""The server's side of pipelines that run on gateways."""
