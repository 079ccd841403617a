"""Files and tables: CSV, Parquet, xlsx, sequence files, benchmark downloads and the table writers."""
