"""Does one policy allow anything that another does not? Each kind of rule lists targets, and the real judge decides."""
