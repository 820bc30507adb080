"""Amazon Redshift: Parquet parts go to S3, and COPY loads them by manifest."""

from tableferry.targets.redshift.target import RedshiftTarget

__all__ = ["RedshiftTarget"]
