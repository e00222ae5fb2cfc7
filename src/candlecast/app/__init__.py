"""The local web app: a workspace over the public API, drawn with the report's components."""
