"""A local AWS for Drover: MiniStack and moto, with the behaviour that they lack."""
