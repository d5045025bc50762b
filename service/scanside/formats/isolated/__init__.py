"""What runs in a child process. These modules import little, because each run waits for them."""
