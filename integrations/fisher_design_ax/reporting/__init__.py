"""The report: one page of plain sentences and plots."""
