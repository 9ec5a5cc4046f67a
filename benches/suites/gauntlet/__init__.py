"""Twelve sites, each with one common kind of rate limiter."""
