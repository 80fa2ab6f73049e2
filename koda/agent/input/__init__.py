"""A user's message: attachments, retrieval and chunked reading."""
