"""Leading a scheduler configuration's extenders through kube-extender, and changing nothing else in its text."""
