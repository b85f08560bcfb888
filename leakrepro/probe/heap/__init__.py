"""Walks the heap, and groups its objects by the paths that reach them. See docs/suspects.md.

All of this runs in a copy of the process, so it may read frames, make wrappers and take its time.
It still calls no user code: that could act on the files which the copy shares with the job.
"""
