"""What a T1ρ fit reads and writes: images, their times, maps and tables."""
