"""Keeps an edited program's writes inside its workspace."""
