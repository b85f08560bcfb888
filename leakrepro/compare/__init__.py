"""Sets runs side by side: finished ones, or those of a sweep."""
