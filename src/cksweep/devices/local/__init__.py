"""What concerns only the machine that cksweep runs on: its load, and the loop that queues its launches."""
