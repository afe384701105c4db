"""Turning values from one type or form into another, exactly or not at all."""
