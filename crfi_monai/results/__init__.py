"""The result store, its tables and its reports."""
