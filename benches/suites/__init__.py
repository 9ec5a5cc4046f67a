"""Test sites on loopback, and the scoring of a crawl of them. `benches/score` is the command."""
