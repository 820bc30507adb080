"""Tables as folders of Parquet or CSV parts with a manifest: on a local disk, or on S3."""
