"""The object store is content-addressed, and lives in a folder or on an S3 server."""
