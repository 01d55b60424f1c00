"""Mathematical functions as formulas that vectorise, right to a few ulps over their whole range."""
