"""What leaves cksweep: kernels for an application, reproducers, and results in other tools' formats."""
