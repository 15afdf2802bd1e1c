"""Pictures, drawn with matplotlib. Each takes Axes, or makes a figure, and gives them back."""
