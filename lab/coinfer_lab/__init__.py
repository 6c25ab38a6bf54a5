"""The lab: experiments, the FedAvg baseline and benchmarks."""
