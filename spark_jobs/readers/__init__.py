"""Users' files and tables as rows in Spark, with explicit schemas.

The driver looks at the head of each file, to tell its format and columns and to refuse a mistake before Spark
starts. Executors then parse the files into Arrow tables.
"""
