"""A module for each data set layout. A reader returns a manifest, or None for another layout."""
