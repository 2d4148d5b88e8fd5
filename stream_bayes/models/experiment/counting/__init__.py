"""From events to facts, from facts to each person's outcomes, and from those to counts."""
