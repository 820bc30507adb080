"""The stock pair, SqlToS3Operator and S3ToRedshiftOperator, made exact."""
