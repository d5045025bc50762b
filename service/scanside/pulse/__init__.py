"""Dynamic parallel-transmit pulses, kT-points and spokes: arrays in, waveforms out."""
