"""What a report says besides its findings: harmless growth, blind spots and what to try next."""
