"""The energy, CO2 and cost of attempts and of idle time, priced as of when they were used."""
