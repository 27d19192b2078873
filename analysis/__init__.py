"""Reading results: the format of the record, selection and tables."""
