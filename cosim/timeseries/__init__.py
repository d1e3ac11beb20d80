"""Users' own time series: CSV, Excel and Parquet files, read as they are exported."""
