"""Jobs across several hosts, on Temporal."""
