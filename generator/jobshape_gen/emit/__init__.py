"""Writes each artefact's text from the descriptions. Decisions are Python; layout is templates."""
