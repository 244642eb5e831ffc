"""Programs that make the manual's reference and a release. None of this is in the wheel."""
