"""One module a data set layout. Each reads its layout into a manifest, or answers None."""
