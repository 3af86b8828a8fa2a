"""Plans that outlive a turn, and their checked steps."""
