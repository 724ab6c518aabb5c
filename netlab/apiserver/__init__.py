"""The object store and the pipeline that every write passes."""
