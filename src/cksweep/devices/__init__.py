"""Finding devices and talking to them. Only `worker` opens OpenCL, in a process of its own."""
