"""T1, the auto-tuning community's format for a tuning problem, as Kernel Tuner and KTT read it."""
