"""The words for what the analysis found. Each module has a table of sentences by remark."""
