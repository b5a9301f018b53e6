"""Timings beside GDINA, CDM and other peers. docs/benchmarks.md gives the method and the commands."""
