"""Thirteen sites with no rate limiter, which a crawl shares with their own visitors."""
