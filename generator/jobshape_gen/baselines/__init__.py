"""Manages the accepted schemas in `schema/baseline/`, and checks changes against them."""
