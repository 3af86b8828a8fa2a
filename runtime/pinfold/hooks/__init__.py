"""Other harnesses' own calls, under Pinfold's verdicts and log."""
