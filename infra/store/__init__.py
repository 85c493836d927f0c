"""The object store: content-addressed, with a folder and an S3 back end."""
