"""`doctor`: open the engine, try it, and say what to fix."""
