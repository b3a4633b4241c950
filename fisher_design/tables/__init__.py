"""Users' tables: spreadsheet files, parsing of cells, and matching of rows."""
