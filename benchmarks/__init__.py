"""Speed, memory and false winners, each against its target. See docs/performance.md."""
