"""Text, rules, explanations and visualizations of a single tree."""
