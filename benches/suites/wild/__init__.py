"""Eighteen crawls of sites that have several limits, broken URLs or no clean refusal."""
