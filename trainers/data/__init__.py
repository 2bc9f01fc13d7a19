"""The data pipeline: reading, checking and encoding corpora, and ordering them into batches."""
