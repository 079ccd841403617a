"""Schema inference, and the steps that apply a schema to a log's rows."""
