"""CSV, JSON, xlsx and Parquet to rows. Knows no task."""
