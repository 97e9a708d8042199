"""torch's caching allocator, replayed over a job to find the memory that it holds and can't use."""
