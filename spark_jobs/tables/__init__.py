"""Tables too large for one process. Spark schedules, shuffles and retries; Arrow and NumPy do the work on rows.

The JVM sees blocks of bytes alone. Spark SQL would turn each row into its own format and back at every step in
Python, and its planner and code generator take longer to start than a small job takes in all.
"""
